"""What Ferrule's inline PTX does, written out in OpenCL C, so that other devices can run NVIDIA's kernels."""

from ferrule_opencl.compiler.codegen import ptx
from ferrule_opencl.compiler.codegen.kernel import Kernel, LocalArray

# The layout of mma.m16n8k16, from NVIDIA's PTX manual, with local memory in place of the warp's registers.
MMA = r"""
#define MMA(c0, c1, c2, c3, a, b0, b1) { \
  const float4 d = mma(exchange + get_local_id(0) / 32 * 192, get_local_id(0) % 32, a, b0, b1); \
  c0 += d.x; c1 += d.y; c2 += d.z; c3 += d.w; }
float4 mma(__local uint *warp, int lane, uint4 a, uint b0, uint b1) {
  barrier(CLK_LOCAL_MEM_FENCE);
  vstore4(a, 0, warp + lane * 6);
  vstore2((uint2)(b0, b1), 0, warp + lane * 6 + 4);
  barrier(CLK_LOCAL_MEM_FENCE);
  float d[4] = {0, 0, 0, 0};
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 8; k++) {
      __local half *left = (__local half *)(warp + (lane / 4 * 4 + k % 4) * 6 + i / 2 + k / 4 * 2);
      __local half *right = (__local half *)(warp + ((lane % 4 * 2 + i % 2) * 4 + k % 4) * 6 + 4 + k / 4);
      d[i] += dot(vload_half2(0, left), vload_half2(0, right));
    }
  return vload4(0, d);
}
"""
# The layout of mma.m16n8k32 on bytes, from the same manual.
INTEGER_MMA = r"""
#define INTEGER_MMA(c0, c1, c2, c3, a, b0, b1) { \
  const int4 d = integer_mma(exchange + get_local_id(0) / 32 * 192, get_local_id(0) % 32, a, b0, b1); \
  c0 += d.x; c1 += d.y; c2 += d.z; c3 += d.w; }
int4 integer_mma(__local uint *warp, int lane, uint4 a, uint b0, uint b1) {
  barrier(CLK_LOCAL_MEM_FENCE);
  vstore4(a, 0, warp + lane * 6);
  vstore2((uint2)(b0, b1), 0, warp + lane * 6 + 4);
  barrier(CLK_LOCAL_MEM_FENCE);
  int d[4] = {0, 0, 0, 0};
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 8; k++) {
      const uint left = warp[(lane / 4 * 4 + k % 4) * 6 + i / 2 + k / 4 * 2];
      const uint right = warp[((lane % 4 * 2 + i % 2) * 4 + k % 4) * 6 + 4 + k / 4];
      const int4 products = convert_int4(as_char4(left)) * convert_int4(as_char4(right));
      d[i] += products.x + products.y + products.z + products.w;
    }
  return vload4(0, d);
}
"""
DOT_WORD = """
int dot_word(uint x, uint w, int sum) {
  const int4 products = convert_int4(as_char4(x)) * convert_int4(as_char4(w));
  return sum + products.x + products.y + products.z + products.w;
}
"""
PICK_BYTES = """
uint pick_bytes(uint low, uint high, uint selector) {
  uint picked = 0;
  for (int i = 0; i < 4; i++) {
    const uint number = selector >> 4 * i & 7;
    picked |= ((number < 4 ? low : high) >> number % 4 * 8 & 255) << 8 * i;
  }
  return picked;
}
"""
HALVES = """
float2 widen_halves(uint bits) { return vload_half2(0, (const half *)&bits); }
uint narrow_floats(float low, float high) {
  uint bits = 0;
  vstore_half2_rte((float2)(low, high), 0, (half *)&bits);
  return bits;
}
"""
SHUFFLE = """
#define shuffled(own, flip) shuffled_through(exchange, own, flip)
float shuffled_through(__local uint *exchange, float own, int flip) {
  barrier(CLK_LOCAL_MEM_FENCE);
  exchange[get_local_id(0)] = as_uint(own);
  barrier(CLK_LOCAL_MEM_FENCE);
  return as_float(exchange[get_local_id(0) ^ flip]);
}
"""
QUICK = """
#define quick_exp2 exp2
#define quick_reciprocal(x) (1 / (x))
""" + ptx.QUICK[ptx.QUICK.index("static inline float quick_sigmoid") :]
LOAD_IF = "#define load_if(place, exists) ((exists) ? *(__global const uint *)(place) : 0)\n"
TICKETS = """
static inline int count(volatile __global uint *counter, int groups) {
  const int before = atomic_inc(counter);
  if (before == groups - 1) atomic_xchg(counter, 0);
  return before;
}
#define draw_ticket(counters, groups) count(counters, groups)
#define wait_until_finished(counters, groups) while (atomic_add(counters + 64, 0) < groups)
#define report_finished(counters, groups) count(counters + 64, groups)
"""
PORTABLE = {
    ptx.MMA: MMA,
    ptx.INTEGER_MMA: INTEGER_MMA,
    ptx.DOT_WORD: DOT_WORD,
    ptx.PICK_BYTES: PICK_BYTES,
    ptx.HALVES: HALVES,
    ptx.SHUFFLE: SHUFFLE,
    ptx.TICKETS: TICKETS,
    ptx.QUICK: QUICK,
    ptx.LOAD_IF: LOAD_IF,
    ptx.ACQUIRING_LOAD: "",
    ptx.ACQUIRING_FENCE: "",
}


#: It stands for registers, so it counts as no bytes.
EXCHANGE = LocalArray("exchange", "uint", 6 * 256, 0)


def write_out_ptx(monkeypatch):
    need = Kernel.need

    def need_portable(kernel, helper):
        if helper in (ptx.MMA, ptx.INTEGER_MMA, ptx.SHUFFLE) and EXCHANGE not in kernel.local_arrays:
            kernel.local_arrays.append(EXCHANGE)
        need(kernel, PORTABLE.get(helper, helper))

    monkeypatch.setattr(Kernel, "need", need_portable)
