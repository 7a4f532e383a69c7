// Packed weights. A strip is LANES rows of the matrix, one to a lane, so a product needs no sum across lanes.
//
// Four neighbouring codes of each row are a quad, which fills a vector once each code has a byte. A chunk is eight
// quads in `bits` vectors. Codes of 3, 5 and 6 bits are two planes: their low 2 or 4 bits, then the rest. A plane of
// `width` bits has `8 / width` quads in each vector, the first in the lowest bits. Codes of 8 bits are stored less 128.
#pragma once

#include "../float32/product.h"
#include "numbers.h"

enum { QUADS_IN_CHUNK = CHUNK / 4, SHORT_BLOCK = CHUNK / 2, HALF_BITS = 16, BYTE_BIAS = 128 };
enum { PANEL_STRIPS = REGISTERS == 32 ? 4 : 2, MOST_TILE_ROWS = 6 };
// Each digit of an activation is worth this many of the next, so that all stay between -127 and 127.
enum { DIGIT_BASE = 254 };
// How far ahead of its reading a product of few rows fetches the weights, in bytes.
enum { FETCH_DISTANCE = LANES == 16 ? 4096 : 2048 };

typedef uint16_t vword __attribute__((vector_size(4 * LANES)));

// Runs `code` with `bits` as a constant.
#define WITH_CONSTANT_BITS(given, code)         \
    switch (given) {                            \
    case 2: { enum { bits = 2 }; code; break; } \
    case 3: { enum { bits = 3 }; code; break; } \
    case 4: { enum { bits = 4 }; code; break; } \
    case 5: { enum { bits = 5 }; code; break; } \
    case 6: { enum { bits = 6 }; code; break; } \
    default: { enum { bits = 8 }; code; }       \
    }

INLINE int low_width(int bits) { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }

// A quad's bits in one plane, moved up by `lift`.
INLINE vbyte from_plane(const vbyte *plane, int width, int quad, int lift) {
    const int down = quad * width % 8 - lift;
    const vword words = (vword)plane[quad * width / 8];
    return (vbyte)(down < 0 ? words << -down : words >> down) & splat_byte(((1 << width) - 1) << lift);
}

// `bits` and `quad` must be constants.
INLINE vbyte quad_of(int bits, const vbyte *chunk, int quad) {
    const int low = low_width(bits);
    const vbyte codes = from_plane(chunk, low, quad, 0);
    return bits == low ? codes : codes | from_plane(chunk + low, bits - low, quad, low);
}

INLINE const char *strip_at(const struct strip_product *args, word strip) {
    return args->strips + strip * args->strip_bytes;
}

INLINE const vbyte *codes_at(const struct strip_product *args, word strip, word chunk) {
    return (const vbyte *)(strip_at(args, strip) + args->codes_start) + chunk * args->form.bits;
}

INLINE void fetch_ahead(const void *from, word bytes) {
    UNROLL for (word at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)(FETCH_DISTANCE + at)), 0, 2);
}

// A weight is its byte times `scale`, plus `offset`.
struct meaning {
    vfloat scale, offset;
};

// A stretch has one meaning: it is a chunk, or a block if that is shorter.
INLINE word stretches_in_chunk(word block) { return block == SHORT_BLOCK ? 2 : 1; }

// Writes the meaning of each stretch in some chunks of a strip, `pitch` apart. `bias` is a code less its byte.
void find_meanings(const struct strip_product *args, word strip, struct span chunks, word bias, struct meaning *to,
                   word pitch);

// The part of a product that a task computes: its rows, as a product of their own, and its strips.
struct portion {
    struct product product;
    struct span strips;
};

// The schedules of a product that reads the weights once for each row, and of one that unpacks panels of `strips`.
struct schedule in_strips(struct strip_product *args, const struct sharing *sharing);
struct schedule in_panels(struct strip_product *args, const struct sharing *sharing, word strips);

// `strips` is 1, or those of a panel.
struct portion portion_of(const struct strip_product *args, const struct task *task, word strips);

// Adds the bias and the residual to the sums of one row and one strip, applies the activation and stores.
INLINE void store_sums(const struct product *product, word row, word strip, vfloat sums) {
    const word left = strip * LANES, columns = min_word(LANES, product->n - left);
    const struct strip place = strip_of(product, row, left, columns, (struct span){0, product->k});
    sums += bias_of(&place, 0, 1);
    store_results(&place, 0, 1, 1, &sums);
}

// The same for a tile of sums, of which `place` may take fewer columns.
void store_totals(const struct strip *place, word top, word height, vfloat (*totals)[PANEL_STRIPS]);

// Applies the epilogue's instructions, once all of a portion is stored.
void finish_portion(const struct portion *portion);

// The weights of some chunks of some strips, which a later panel will unpack. They are fetched in `count` parts.
void fetch_panel(const struct strip_product *args, struct span strips, struct span chunks, word part, word count);

// A product in float32, a panel at a time, for any form of weights.
enum { FLOAT_PANEL_STRIPS = REGISTERS == 32 ? 4 : LANES == 8 ? 3 : 2 };
word float_panel_scratch(void);
void multiply_as_floats(const struct strip_product *args, const struct portion *portion, void *scratch);
