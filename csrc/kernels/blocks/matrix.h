// The tile of many_rows.h for Arm's i8mm, which multiplies two rows of eight steps by two columns in one instruction.
#pragma once

enum { MATRIX_ROWS = 4 };

INLINE int tile_rows(__attribute__((unused)) int run) { return MATRIX_ROWS; }

// Two quads become eight codes for each of the first two lanes, and eight for each of the last two.
INLINE void store_quads(vbyte *first, vbyte *second, vbyte a, vbyte b) {
    *first = (vbyte)vzip1q_s32((int32x4_t)a, (int32x4_t)b);
    *second = (vbyte)vzip2q_s32((int32x4_t)a, (int32x4_t)b);
}

INLINE vint add_square(vint sums, vint rows, vbyte columns) {
    // Here and for `sdot`, clang before 16 knows the instruction only by its architecture, and only after a "+simd".
    __asm__(".arch armv8.6-a+simd+i8mm\n\tsmmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
    return sums;
}

// The first halves of two vectors, or the second.
INLINE vint halves_of(int half, vint a, vint b) {
    return (vint)(half ? vzip2q_s64((int64x2_t)a, (int64x2_t)b) : vzip1q_s64((int64x2_t)a, (int64x2_t)b));
}

INLINE void multiply_tile(__attribute__((unused)) int run, int stretches, struct byte_panel *panel,
                          const struct rounded *const *rows, word chunks) {
    const int quads = QUADS_IN_CHUNK / stretches;
    const struct rounded *row[MATRIX_ROWS] = {rows[0], rows[1], rows[2], rows[3]};
    for (word chunk = 0; chunk < chunks; chunk++) {
        UNROLL for (int stretch = 0; stretch < stretches; stretch++) {
            vint squares[MATRIX_ROWS / 2][PANEL_STRIPS][2] = {0};
            UNROLL for (int quad = stretch * quads; quad < (stretch + 1) * quads; quad += 2) {
                UNROLL for (int pair = 0; pair < MATRIX_ROWS / 2; pair++) {
                    const vint upper = (vint)load_bytes(row[2 * pair][chunk].steps + quad / 4 * 16);
                    const vint lower = (vint)load_bytes(row[2 * pair + 1][chunk].steps + quad / 4 * 16);
                    const vint steps = halves_of(quad / 2 % 2, upper, lower);
                    UNROLL for (int j = 0; j < PANEL_STRIPS; j++) UNROLL for (int half = 0; half < 2; half++) {
                        vint *square = &squares[pair][j][half];
                        *square = add_square(*square, steps, panel->quads[chunk][quad + half][j]);
                    }
                }
            }
            const struct meaning *meanings = panel->meanings[chunk * stretches + stretch];
            UNROLL for (int i = 0; i < MATRIX_ROWS; i++) UNROLL for (int j = 0; j < PANEL_STRIPS; j++) {
                const vint sums = halves_of(i % 2, squares[i / 2][j][0], squares[i / 2][j][1]);
                vfloat *total = &panel->totals[i][j];
                *total = add_stretch(*total, to_float(sums), meanings + j, row[i] + chunk, stretch);
            }
            __asm__ volatile("" ::: "memory");  // Or the compiler would try to keep the totals in registers.
        }
    }
}
