"""sin, cos and tan of a float, for a driver that cannot link its own: Rusticl 26.2 with Debian's libclc."""

OPS = ("sin", "cos", "tan")

# A float is a 24-bit integer times a power of two. So of the bits of 2/pi, those before some place give only whole
# turns, and the next 96 give the quadrant and 62 bits of the angle within it. The rest is Taylor's series.
SOURCE = """
static inline uint word_of_two_over_pi(uint n) {
  const uint4 four = n & 4 ? (uint4)(0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab)
                           : (uint4)(0, 0xa2f9836e, 0x4e441529, 0xfc2757d1);
  const uint2 two = n & 2 ? four.hi : four.lo;
  return n & 1 ? two.y : two.x;
}
static inline uint bits_from(uint place) {
  const uint word = place / 32, shift = place % 32;
  return word_of_two_over_pi(word) << shift | word_of_two_over_pi(word + 1) >> 1 >> (31 - shift);
}
static inline float2 sine_and_cosine(float x) {
  float angle = fabs(x);
  uint quadrant = 0;
  if (angle > 0.75f) {
    const uint digits = (as_uint(angle) & 0x7fffff) | 0x800000, place = (as_uint(angle) >> 23) - 120;
    const uint middle = bits_from(place + 32), carried = mul_hi(digits, bits_from(place + 64));
    const uint low = digits * middle + carried;
    const uint high = digits * bits_from(place) + mul_hi(digits, middle) + (low < carried);
    quadrant = (high + (1U << 29)) >> 30;
    const uint rest = high - (quadrant << 30), flip = rest >> 31 ? ~0U : 0;
    angle = ((float)(rest ^ flip) + (float)(low ^ flip) * 0x1p-32f) * (flip ? -0x1.921fb6p-30f : 0x1.921fb6p-30f);
  }
  const float z = angle * angle;
  const float s = angle + angle * z * (-1.0f / 6 + z * (1.0f / 120 + z * (-1.0f / 5040 + z * (1.0f / 362880))));
  const float c = 1 + z * (-0.5f + z * (1.0f / 24 + z * (-1.0f / 720 + z * (1.0f / 40320 - z * (1.0f / 3628800)))));
  float2 both = quadrant & 1 ? (float2)(c, -s) : (float2)(s, c);
  if (quadrant & 2) both = -both;
  if (as_uint(x) >> 31) both.x = -both.x;
  return isfinite(x) ? both : (float2)(NAN);
}
static inline float sin_of(float x) { return sine_and_cosine(x).x; }
static inline float cos_of(float x) { return sine_and_cosine(x).y; }
static inline float tan_of(float x) { return sin_of(x) / cos_of(x); }
"""
