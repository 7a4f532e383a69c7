// Winograd convolution for small images, where transformed weights would take longer to fetch than to use. It reads the
// nine plain taps, [output vector][input channel][tap][lane], and transforms them in registers for four tiles at a
// time. Input channels must be whole vectors.
#include "winograd.h"

#if LANES == 16

enum { TILE = 4, SIDE = 6, POINTS = SIDE * SIDE, GROUP = LEAN_GROUP, POINT_FLOATS = GROUP * LANES };

// Three taps as a polynomial at one interpolation point. The factors that are left out are in `scales`.
INLINE vfloat at_point(int point, vfloat first, vfloat second, vfloat third, vfloat four) {
    switch (point) {
    case 0: return first;
    case 1: return (first + third) + second;
    case 2: return (first + third) - second;
    case 3: return multiply_add(third, four, first) + (second + second);
    case 4: return multiply_add(third, four, first) - (second + second);
    default: return third;
    }
}

static const float scales[SIDE] = {1.0f / 4, -1.0f / 6, -1.0f / 6, 1.0f / 24, 1.0f / 24, 1};

// Adds one vector of input channels to one column of points.
INLINE void accumulate(int column, const float *taps, const float *patches, float *totals, uintptr_t upcoming,
                       word step) {
    const vfloat four = in_register(splat(4));  // Loads, not arithmetic, limit this loop.
    vfloat sums[SIDE * GROUP];
    UNROLL for (int i = 0; i < SIDE * GROUP; i++) sums[i] = load(totals + i * LANES);
#pragma GCC unroll 1
    for (int channel = 0; channel < LANES; channel++, taps += 9 * LANES, patches++) {
        vfloat rows[3];
        UNROLL for (int i = 0; i < 3; i++)
            rows[i] = at_point(column, load(taps + 3 * i * LANES), load(taps + (3 * i + 1) * LANES),
                               load(taps + (3 * i + 2) * LANES), four);
        UNROLL for (int i = 0; i < SIDE; i++) {
            vfloat weight = in_register(at_point(i, rows[0], rows[1], rows[2], four));
            UNROLL for (int j = i * GROUP; j < (i + 1) * GROUP; j++)
                sums[j] = multiply_add(weight, splat(patches[j * LANES]), sums[j]);
        }
        UNROLL for (int i = 0; i < 2; i++, upcoming += (uintptr_t)step)
            __builtin_prefetch((const void *)upcoming, 0, 2);
    }
    UNROLL for (int i = 0; i < SIDE * GROUP; i++) store(totals + i * LANES, sums[i]);
}

// The points of a group of tiles for one vector of outputs. Meanwhile it fetches `bytes` from `upcoming`.
static void multiply_group(const float *taps, const float *patches, word inputs, float *sums, uintptr_t upcoming,
                           word bytes) {
    const word step = divide_up(bytes, inputs * SIDE * 2);
    memset(sums, 0, POINTS * POINT_FLOATS * sizeof(float));
    for (word channel = 0; channel < inputs; channel += LANES, taps += 9 * LANES * LANES) {
        UNROLL for (int column = 0; column < SIDE; column++) {
            accumulate(column, taps, patches, sums + column * SIDE * POINT_FLOATS, upcoming, step);
            patches += SIDE * POINT_FLOATS;
            upcoming += (uintptr_t)(2 * LANES * step);
        }
    }
    for (int point = 0; point < POINTS; point++) {
        float scale = scales[point / SIDE] * scales[point % SIDE];
        UNROLL for (int i = 0; i < GROUP; i++, sums += LANES) store(sums, load(sums) * scale);
    }
}

static struct schedule schedule_winograd_lean(struct winograd *args, const struct sharing *sharing) {
    const word group_bytes = args->inputs * POINTS * GROUP * (word)sizeof(float);
    struct schedule schedule = share_tiles(args, sharing, max_word(1, winograd_room() / group_bytes) * GROUP, 2 * GROUP);
    // One group's sums, then a block's patches.
    schedule.scratch = POINTS * POINT_FLOATS * (word)sizeof(float) + args->block / GROUP * group_bytes;
    return schedule;
}

KERNEL(winograd_lean, struct winograd, schedule_winograd_lean) {
    const float_mode mode = flush_subnormals(true);
    struct span mine, vectors;
    winograd_share(args, task, &mine, &vectors);
    const word group_floats = args->inputs * POINTS * GROUP, tap_floats = args->inputs * 9 * LANES;
    float *sums = task->scratch, *patches = sums + POINTS * POINT_FLOATS;
    for (word first = mine.begin; first < mine.end; first += args->block) {
        const word count = min_word(args->block, mine.end - first), groups = divide_up(count, GROUP);
        // The last tile fills the empty places of its group.
        for (word i = 0; i < groups * GROUP; i++) {
            float *to = patches + i / GROUP * group_floats + i % GROUP * LANES;
            scatter_patch(TILE, args, place_of(args, first + min_word(i, count - 1)), to, POINT_FLOATS, POINTS * GROUP);
        }
        for (word vector = vectors.begin; vector < vectors.end; vector++) {
            const float *taps = args->weights + vector * tap_floats;
            const word bytes = tap_floats * (word)sizeof(float) / groups,
                       columns = min_word(LANES, args->outputs - vector * LANES);
            for (word group = 0; group < groups; group++) {
                uintptr_t upcoming = (uintptr_t)(taps + tap_floats) + (uintptr_t)(group * bytes);
                multiply_group(taps, patches + group * group_floats, args->inputs, sums, upcoming, bytes);
                for (word i = group * GROUP; i < min_word(count, (group + 1) * GROUP); i++)
                    gather_tile(TILE, args, place_of(args, first + i), sums + i % GROUP * LANES, POINT_FLOATS,
                                vector * LANES, columns);
            }
        }
    }
    restore_mode(mode);
}

#endif
