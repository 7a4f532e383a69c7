"""All of the inline PTX, by which OpenCL C reaches instructions of NVIDIA's that it has no words for."""

#: NVIDIA's vloada_half4 and vstorea_half4 move one half at a time.
HALVES = r"""
static inline float2 widen_halves(uint bits) {
  float low, high;
  __asm__("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
      : "=f"(low), "=f"(high) : "r"(bits));
  return (float2)(low, high);
}
static inline uint narrow_floats(float low, float high) {
  uint bits;
  __asm__("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(low), "f"(high));
  return bits;
}
"""

#: Four float sums of a lane, plus the product of a 16x16 and a 16x8 matrix of halves that a warp holds.
#: Being volatile keeps the compiler from moving it into a branch that only some lanes take.
MMA = r"""
#define MMA(c0, c1, c2, c3, a, b0, b1) { \
  float d0 = c0, d1 = c1, d2 = c2, d3 = c3; \
  __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1)); \
  c0 = d0; c1 = d1; c2 = d2; c3 = d3; }
"""

#: The same for int sums, and a 16x32 and a 32x8 matrix of signed bytes.
INTEGER_MMA = r"""
#define INTEGER_MMA(c0, c1, c2, c3, a, b0, b1) { \
  int d0 = c0, d1 = c1, d2 = c2, d3 = c3; \
  __asm__ volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 " \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+r"(d0), "+r"(d1), "+r"(d2), "+r"(d3) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1)); \
  c0 = d0; c1 = d1; c2 = d2; c3 = d3; }
"""

#: See `dots.py`.
DOT_WORD = r"""
static inline int dot_word(uint x, uint w, int sum) {
  int total;
  __asm__("dp4a.s32.s32 %0, %1, %2, %3;" : "=r"(total) : "r"(x), "r"(w), "r"(sum));
  return total;
}
"""

#: Four of the eight bytes of two words, numbered by the four hexadecimal digits of `selector`.
PICK_BYTES = r"""
static inline uint pick_bytes(uint low, uint high, uint selector) {
  uint picked;
  __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
  return picked;
}
"""

#: The value of the lane whose number differs from this one's in the bits of `flip`.
SHUFFLE = r"""
static inline float shuffled(float own, int flip) {
  float other;
  __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(own), "r"(flip));
  return other;
}
"""

#: The bits of two halves, or zeros with no access to memory.
LOAD_IF = r"""
static inline uint load_if(__global const half *place, int exists) {
  uint bits = 0;
  __asm__("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1]; }" : "+r"(bits) : "l"(place), "r"(exists));
  return bits;
}
"""

#: For results that are then rounded to halves. Each is within a millionth, at a fraction of the instructions.
#: The polynomial is the logarithm of the normal distribution's tail.
QUICK = r"""
static inline float quick_exp2(float x) {
  float power;
  __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}
static inline float quick_reciprocal(float x) {
  float reciprocal;
  __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}
static inline float quick_sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(x * -M_LOG2E_F)); }
static inline float quick_gelu(float x) {
  const float a = fmin(fabs(x), 16.0f);
  const float inner = fma(fma(fma(-4.8763524e-4f, a, 7.1944282e-3f), a, -5.2131778e-2f), a, -0.45961995f);
  return fma(-a, quick_exp2(fma(fma(inner, a, -1.1509823f), a, -1.0000051f)), x < 0 ? 0.0f : x);
}
"""

#: After this, loads see what was released to the counter. The fence saves a trip to memory.
ACQUIRING_LOAD = r"""
static inline void acquire(__global uint *counter) {
  int count;
  __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
}
"""
ACQUIRING_FENCE = r"""
static inline void acquire(__global uint *counter) { __asm__ volatile("fence.acquire.gpu;" ::: "memory"); }
"""

#: Starts to bring a multiple of 16 bytes into the second-level cache. From compute capability 9.0.
PREFETCH = r"""
static inline void prefetch_bytes(__global const char *start, int bytes) {
  __asm__ volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(start), "r"(bytes));
}
"""

#: The counters of a chain: see `chains.py`. Each wraps to 0 when it reaches `groups`.
TICKETS = r"""
static inline int draw_ticket(__global uint *counters, int groups) {
  int ticket;
  __asm__ volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(ticket) : "l"(counters), "r"(groups - 1));
  return ticket;
}
static inline void wait_until_finished(__global uint *counters, int groups) {
  int finished;
  do __asm__ volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(finished) : "l"(counters + 64));
  while (finished < groups);
  acquire(counters + 64);
}
static inline void report_finished(__global uint *counters, int groups) {
  __asm__ volatile("red.release.gpu.global.inc.u32 [%0], %1;" :: "l"(counters + 64), "r"(groups - 1) : "memory");
}
"""


def barrier_among(items: int, number: int = 1) -> str:
    """A barrier for the first work-items of a group alone, which must be whole warps."""
    return f'__asm__ volatile("bar.sync {number}, {items};" ::: "memory");'
