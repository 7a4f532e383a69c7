// As much of OpenCL C and of Ferrule's PTX helpers as the simulated kernels use. See simulated_hopper.py.
typedef unsigned char uchar;
typedef unsigned int uint;
typedef unsigned long ulong;
#define VECTORS(T) \
  typedef T T##2 __attribute__((ext_vector_type(2))); \
  typedef T T##4 __attribute__((ext_vector_type(4))); \
  typedef T T##8 __attribute__((ext_vector_type(8)));
VECTORS(float) VECTORS(uint) VECTORS(uchar)

#define INFINITY __builtin_inff()
#define M_LOG2E_F 1.44269504f
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define fma __builtin_fmaf
#define fmax __builtin_fmaxf
#define fmin __builtin_fminf
#define fabs __builtin_fabsf
#define isnan __builtin_isnan
#define exp __builtin_expf
#define native_exp __builtin_expf
#define rsqrt(x) (1 / __builtin_sqrtf(x))
#define quick_exp2 __builtin_exp2f
#define quick_reciprocal(x) (1 / (x))
#define as_uint(x) __builtin_astype(x, uint)
#define as_float(x) __builtin_astype(x, float)

int get_local_id(int), get_group_id(int);
#define barrier(flags) meet_group()
void meet_group(void);
float widened(uint bits);
uint narrowed(float x), exchanged(uint own, int lane);
#define vload_half(zero, place) widened(*(__global const unsigned short *)(place))
#define vstore_half_rte(x, zero, place) (*(__global unsigned short *)(place) = narrowed(x))
#define widen_halves(bits) (float2)(widened(bits), widened((bits) >> 16))
#define narrow_floats(low, high) (narrowed(low) | narrowed(high) << 16)
#define load_if(place, exists) ((exists) ? *(__global const uint *)(place) : 0)
#define shuffled(own, flip) as_float(exchanged(as_uint(own), get_local_id(0) % 32 ^ (flip)))
#define uniform(own) (int)exchanged(own, 0)

void mma(float *sums, uint *left, uint low, uint high);
#define MMA(c0, c1, c2, c3, a, b0, b1) { \
  float d[4] = {c0, c1, c2, c3}; \
  uint left[4] = {a.x, a.y, a.z, a.w}; \
  mma(d, left, b0, b1); \
  c0 = d[0]; c1 = d[1]; c2 = d[2]; c3 = d[3]; }

void product(float *sums, int columns, uint left, uint right, int adds), weigh(float *sums, uint *left, uint right);
void commit_products(void), await_products(int spared), commit_copies(void), await_copies(int spared);
void copy_chunk(uint to, __global const void *from, int exists), store_words(uint to, uint, uint, uint, uint);
void make_gate(uint gate, int count), arrive(uint gate, int does), arrive_after_copies(uint gate);
void copy_and_arrive(uint to, __global const void *from, int bytes, uint gate), await_gate(uint gate, uint parity);
#define store_chunk(to, bits) store_words(to, bits.x, bits.y, bits.z, bits.w)
#define local_address(array) 16u
#define WEIGH(sums, left, right, adds) weigh(sums, left, right);
#define COMMIT_PRODUCTS commit_products();
#define AWAIT_PRODUCTS(spared) await_products(spared);
#define COMMIT_COPIES commit_copies();
#define AWAIT_COPIES(spared) await_copies(spared);
#define BEGIN_WARPGROUPS
#define BEGIN_PRODUCTS
#define SHOW_TO_PRODUCTS
#define PIN(x) ;
#define PIN_BITS(x) ;
