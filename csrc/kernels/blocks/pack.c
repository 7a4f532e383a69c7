// Lays weights out in strips, once.
#include "strips.h"

// Eight codes of a stream, each in a byte of its own.
INLINE uint64_t spread_codes(const uint8_t *from, word bits) {
    uint64_t codes;
    memcpy(&codes, from, sizeof codes);
    const uint64_t four = ((uint64_t)1 << 4 * bits) - 1;
    const uint64_t two = (((uint64_t)1 << 2 * bits) - 1) * 0x100000001;
    const uint64_t one = (((uint64_t)1 << bits) - 1) * 0x1000100010001;
    codes = (codes & four) | (codes >> 4 * bits & four) << 32;
    codes = (codes & two) | (codes >> 2 * bits & two) << 16;
    return (codes & one) | (codes >> bits & one) << 8;
}

INLINE void add_to_plane(uint32_t *plane, int width, int quad, uint32_t codes) {
    plane[quad * width / 8] |= (codes & ((1u << width) - 1) * 0x01010101) << quad * width % 8;
}

// One lane of a chunk's vectors. The `bits` that are stored are a constant, and at least those of the source.
INLINE void pack_chunk(int bits, word source_bits, const uint8_t *from, uint32_t *lane) {
    const int low = low_width(bits);
    uint32_t planes[8] = {0};
    UNROLL for (int quad = 0; quad < QUADS_IN_CHUNK; quad++) {
        const uint32_t codes = (uint32_t)(spread_codes(from + quad / 2 * source_bits, source_bits) >> quad % 2 * 32);
        add_to_plane(planes, low, quad, bits == 8 ? codes ^ BYTE_BIAS * 0x01010101u : codes);
        if (bits > low) add_to_plane(planes + low, bits - low, quad, codes >> low);
    }
    UNROLL for (int i = 0; i < bits; i++) lane[i * LANES] = planes[i];
}

INLINE void pack_row(int bits, word source_bits, const struct pack_codes *args, word row) {
    const word length = args->k * source_bits / 8, step = CHUNK * source_bits / 8;
    const uint8_t *from = args->codes + row * length;
    uint32_t *lane = (uint32_t *)(args->strips + row / LANES * args->strip_bytes + args->codes_start) + row % LANES;
    uint8_t last[CHUNK + sizeof(uint64_t)];
    for (word left = length; left > 0; left -= step, from += step, lane += bits * LANES) {
        const bool is_near_end = left < step + (word)sizeof(uint64_t);
        if (is_near_end) memcpy(memset(last, 0, sizeof last), from, (size_t)min_word(left, step));
        pack_chunk(bits, source_bits, is_near_end ? last : from, lane);
    }
}

static struct schedule schedule_codes(struct pack_codes *args, const struct sharing *sharing) {
    return in_tasks(sharing, divide_up(args->n, LANES), (int64_t)args->k * LANES);
}

KERNEL(pack_codes, struct pack_codes, schedule_codes) {
    const struct span strips = share(task, divide_up(args->n, LANES));
    for (word row = strips.begin * LANES; row < min_word(strips.end * LANES, args->n); row++) {
        if (args->bits == 4) pack_row(4, 4, args, row);
        else if (args->bits == 8) pack_row(8, 8, args, row);
        else WITH_CONSTANT_BITS(args->stored_bits, pack_row(bits, args->bits, args, row))
    }
}

static struct schedule schedule_halves(struct pack_halves *args, const struct sharing *sharing) {
    return in_tasks(sharing, divide_up(args->n, LANES), (int64_t)args->k * LANES);
}

// A few strips and a short depth at a time, so that the source is read in whole cache lines whichever way it lies.
KERNEL(pack_halves, struct pack_halves, schedule_halves) {
    enum { SIDE = 64 };
    const struct span strips = share(task, divide_up(args->n, LANES));
    const word end = min_word(strips.end * LANES, args->n), depth = args->k, k_stride = 2 * args->k_stride;
    for (word first = strips.begin * LANES; first < end; first += SIDE)
        for (word top = 0; top < depth; top += SIDE)
            for (word row = first; row < min_word(first + SIDE, end); row++) {
                const char *from = args->halves + 2 * row * args->n_stride;
                char *to = args->strips + row / LANES * args->strip_bytes + 2 * (row % LANES);
                for (word k = top; k < min_word(top + SIDE, depth); k++)
                    memcpy(to + 2 * k * LANES, from + k * k_stride, 2);
            }
}
