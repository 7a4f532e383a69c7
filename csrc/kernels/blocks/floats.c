// Products in float32 with strips of any form, through panels that are widened as they come.
#include "strips.h"

// A panel of this depth stays in the first-level cache, or nearly so.
enum { PANEL_CHUNKS = 8, PANEL_DEPTH = PANEL_CHUNKS * CHUNK, MOST_BLOCK_ROWS = 256 };
// Whole tiles, of 4 rows or of 6.
enum { PART_ROWS = 12 };

struct float_panel {
    vfloat weights[PANEL_DEPTH * FLOAT_PANEL_STRIPS];
    struct meaning meanings[2 * PANEL_CHUNKS];
};

word float_panel_scratch(void) { return sizeof(struct float_panel); }

INLINE void widen_codes(int bits, const vbyte *codes, word chunks, word stretches, const struct meaning *meanings,
                        vfloat *to, word pitch) {
    for (word chunk = 0; chunk < chunks; chunk++, codes += bits, meanings += stretches) {
        UNROLL for (int quad = 0; quad < QUADS_IN_CHUNK; quad++) {
            const struct meaning meaning = meanings[quad < QUADS_IN_CHUNK / 2 ? 0 : stretches - 1];
            const vuint bytes = (vuint)quad_of(bits, codes, quad);
            UNROLL for (int shift = 0; shift < 32; shift += 8, to += pitch) {
                const vint code = bits == 8 ? (vint)(bytes << (24 - shift)) >> 24 : (vint)(bytes >> shift & 0xff);
                *to = multiply_add(to_float(code), meaning.scale, meaning.offset);
            }
        }
    }
}

INLINE vfloat level_of(const float *levels, vint code) {
#if defined(__AVX512F__) && LANES == 16
    return _mm512_permutexvar_ps((__m512i)code, load(levels));
#elif defined(__AVX2__) && LANES == 8
    const vfloat low = _mm256_permutevar8x32_ps(load(levels), (__m256i)code);
    const vfloat high = _mm256_permutevar8x32_ps(load(levels + 8), (__m256i)code);
    return _mm256_blendv_ps(low, high, (vfloat)((vuint)code << 28));
#else
    vfloat found;
    UNROLL for (int lane = 0; lane < LANES; lane++) found[lane] = levels[code[lane] & 15];
    return found;
#endif
}

// Only the low 4 bits of a lane count in `level_of`, so nothing is masked.
static void widen_levels(const float *restrict levels, const vbyte *codes, word chunks, word stretches,
                         const struct meaning *meanings, vfloat *restrict to, word pitch) {
    for (word chunk = 0; chunk < chunks; chunk++, codes += 4, meanings += stretches) {
        UNROLL for (int quad = 0; quad < QUADS_IN_CHUNK; quad++) {
            const vfloat scale = meanings[quad < QUADS_IN_CHUNK / 2 ? 0 : stretches - 1].scale;
            UNROLL for (int shift = quad % 2 * 4; shift < 32; shift += 8, to += pitch)
                *to = level_of(levels, (vint)((vuint)codes[quad / 2] >> shift)) * scale;
        }
    }
}

INLINE void widen_halves(word type, const char *strip, struct span depth, vfloat *to, word pitch) {
    for (word k = depth.begin; k < depth.end; k++, to += pitch) *to = load_numbers(type, strip, k);
}

static void widen_strip(const struct strip_product *args, word strip, struct span depth, struct float_panel *panel,
                        word column, word pitch) {
    const struct block_form *form = &args->form;
    vfloat *to = panel->weights + column;
    if (form->bits == HALF_BITS) {
        const char *halves = strip_at(args, strip);
        if (form->scales.type == FLOAT16_NUMBERS) widen_halves(FLOAT16_NUMBERS, halves, depth, to, pitch);
        else widen_halves(BFLOAT16_NUMBERS, halves, depth, to, pitch);
        return;
    }
    const struct span chunks = {depth.begin / CHUNK, divide_up(depth.end, CHUNK)};
    const word count = chunks.end - chunks.begin, stretches = stretches_in_chunk(form->block);
    const vbyte *codes = codes_at(args, strip, chunks.begin);
    find_meanings(args, strip, chunks, form->bits == 8 ? BYTE_BIAS : 0, panel->meanings, 1);
    if (args->levels) return widen_levels(args->levels, codes, count, stretches, panel->meanings, to, pitch);
    WITH_CONSTANT_BITS(form->bits, widen_codes(bits, codes, count, stretches, panel->meanings, to, pitch))
}

static void multiply_rows(const struct strip_product *args, const struct portion *portion, struct span rows,
                          struct span depth, struct float_panel *panel) {
    const struct product *product = &portion->product;
    const word count = rows.end - rows.begin, end = portion->strips.end;
    const struct span chunks = {depth.begin / CHUNK, divide_up(depth.end, CHUNK)};
    for (word first = portion->strips.begin; first < end; first += FLOAT_PANEL_STRIPS) {
        const word strips = min_word(FLOAT_PANEL_STRIPS, end - first), left = first * LANES;
        const word columns = min_word(strips * LANES, product->n - left);
        for (word i = 0; i < strips; i++) widen_strip(args, first + i, depth, panel, i, strips);
        const struct span next = {first + strips, min_word(first + 2 * strips, end)};
        // The next panel is fetched between the parts of the rows, so that the wait overlaps the arithmetic.
        const word parts = divide_up(count, PART_ROWS);
        for (word part = 0, top = rows.begin; part < parts; part++, top += PART_ROWS) {
            fetch_panel(args, next, chunks, part, parts);
            struct strip strip = strip_of(product, top, left, columns, depth);
            strip.a = product->a + top * product->a_pitch + depth.begin;
            strip.a_pitch = product->a_pitch;
            strip.b = (const float *)panel->weights;
            multiply_strip(&strip, min_word(PART_ROWS, rows.end - top));
        }
    }
}

void multiply_as_floats(const struct strip_product *args, const struct portion *portion, void *scratch) {
    const word m = portion->product.m, k = args->form.k, blocks = divide_up(m, MOST_BLOCK_ROWS);
    const word depth = round_up(divide_up(k, divide_up(k, PANEL_DEPTH)), CHUNK);
    for (word block = 0; block < blocks; block++)
        for (word begin = 0; begin < k; begin += depth) {
            const struct span part = {begin, min_word(begin + depth, k)};
            multiply_rows(args, portion, part_of(m, block, blocks), part, scratch);
        }
}
