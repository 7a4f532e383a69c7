/* Multiply-adds with nothing else to wait for: what one core can do at best. */
#include <time.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
/* Enough independent chains to hide the latency, and few enough to stay in registers. */
#if defined(__aarch64__) || defined(__AVX512F__)
#define CHAINS 24
#else
#define CHAINS 12
#endif

typedef float vec __attribute__((vector_size(LANES * 4)));
static volatile float opaque = 0.5f;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

double flops_per_second(int steps) {
    vec sums[CHAINS], half = (vec){0} + opaque;
    for (int c = 0; c < CHAINS; c++) sums[c] = (vec){0} + opaque * c;
    double start = now();
    for (int i = 0; i < steps; i++) {
#pragma GCC unroll 24
        for (int c = 0; c < CHAINS; c++) sums[c] = sums[c] * half + half;
    }
    for (int c = 0; c < CHAINS; c++)
        for (int lane = 0; lane < LANES; lane++) opaque = sums[c][lane] / 2;
    return 2.0 * LANES * CHAINS * steps / (now() - start);
}
