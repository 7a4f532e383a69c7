// Attention for the many rows of a prompt. Each lane holds one row, so a softmax needs no sum across lanes, and keys
// and values are read where they lie. The softmax is kept up to date from one block of keys to the next.
#include "attention.h"

enum { BLOCK = 48, HEIGHT = REGISTERS == 32 ? 8 : 4 };

// Each line of these matrices has the rows of the tile side by side.
typedef vfloat line[TILE_VECTORS];

struct tile {
    const struct key_head *head;
    line *queries, *sums, *scores;  // A line for each channel of q, each channel of y, and each key of the block.
    line largest, total;
    vint begin[TILE_VECTORS], end[TILE_VECTORS];  // Of the keys that each row sees.
    const float *masks[TILE_ROWS];
};

word tile_scratch(const struct cached_attention *args) {
    return (round_up(args->depth, LANES) + round_up(args->value_depth, LANES) + BLOCK) * TILE_ROWS;
}

// c[i] = c[i] * kept + the sum over k of a[i * across + k * along] * b[k]. Without `kept`, c is not read.
INLINE void multiply_lines(line *c, const vfloat *kept, const float *a, word across, word along, const line *b,
                           word depth, int height, int vectors) {
    vfloat sums[HEIGHT][TILE_VECTORS];
    UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++)
        sums[i][j] = kept ? c[i][j] * kept[j] : splat(0);
    _Pragma("GCC unroll 2") for (word k = 0; k < depth; k++, a += along) {
        line right;
        UNROLL for (int j = 0; j < vectors; j++) right[j] = in_register(b[k][j]);
        UNROLL for (int i = 0; i < height; i++) {
            const vfloat left = splat(a[i * across]);
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = multiply_add(left, right[j], sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++) c[i][j] = sums[i][j];
}

// The values of the block are fetched meanwhile, since they are then read against the grain.
INLINE void score_block(struct tile *tile, word first, word count, int vectors) {
    const word depth = tile->head->args->depth, value_depth = tile->head->args->value_depth;
    const float *keys = tile->head->keys + first * depth, *values = tile->head->values + first * value_depth;
    word key = 0;
    for (; key + HEIGHT <= count; key += HEIGHT) {
        for (word i = key * value_depth; i < (key + HEIGHT) * value_depth; i += LINE_FLOATS)
            __builtin_prefetch(values + i, 0, 2);
        multiply_lines(tile->scores + key, NULL, keys + key * depth, depth, 1, tile->queries, depth, HEIGHT, vectors);
    }
    for (; key < count; key++)
        multiply_lines(tile->scores + key, NULL, keys + key * depth, depth, 1, tile->queries, depth, 1, vectors);
}

INLINE void mix_block(struct tile *tile, word first, word count, const vfloat *kept, int vectors) {
    const word depth = tile->head->args->value_depth;
    const float *values = tile->head->values + first * depth;
    word i = 0;
    for (; i + HEIGHT <= depth; i += HEIGHT)
        multiply_lines(tile->sums + i, kept, values + i, 1, depth, tile->scores, count, HEIGHT, vectors);
    for (; i < depth; i++) multiply_lines(tile->sums + i, kept, values + i, 1, depth, tile->scores, count, 1, vectors);
}

// Scales and caps the scores and adds the mask, where more than scaling is asked for.
static void adjust_scores(struct tile *tile, word first, word count, int vectors) {
    const struct cached_attention *args = tile->head->args;
    const float scale = word_float(args->scale), cap = word_float(args->softcap);
    for (int j = 0; j < vectors; j++) {
        for (word key = 0; key < count; key++) {
            const vfloat score = tile->scores[key][j] * scale;
            tile->scores[key][j] = cap ? capped(score, cap) : score;
        }
        for (word key = 0; args->mask && key < count; key += LANES) {
            vfloat square[LANES];
            UNROLL for (int i = 0; i < LANES; i++)
                square[i] = load_mask(args, tile->masks[j * LANES + i], first + key, count - key);
            transpose_square(square);
            for (word i = 0; i < min_word(LANES, count - key); i++) tile->scores[key + i][j] += square[i];
        }
    }
}

// Turns scores into weights, and gives the factor by which what was summed before shrinks.
INLINE void weigh_block(struct tile *tile, word first, word count, float scale, bool hides, vfloat *kept, int vectors) {
    line largest, shift, total;
    UNROLL for (int j = 0; j < vectors; j++) largest[j] = tile->largest[j];
    for (word key = 0; key < count; key++) {
        const int32_t number = (int32_t)(first + key);
        UNROLL for (int j = 0; j < vectors; j++) {
            vfloat score = tile->scores[key][j] * scale;
            if (hides) score = choose((tile->begin[j] <= number) & (tile->end[j] > number), score, splat(-INFINITE));
            tile->scores[key][j] = score;
            largest[j] = at_least(score, largest[j]);
        }
    }
    UNROLL for (int j = 0; j < vectors; j++) {
        shift[j] = shift_for(largest[j]);
        kept[j] = decay(tile->largest[j] - shift[j], true);
        tile->largest[j] = largest[j];
        total[j] = splat(0);
    }
    for (word key = 0; key < count; key++) {
        UNROLL for (int j = 0; j < vectors; j++) {
            tile->scores[key][j] = decay(tile->scores[key][j] - shift[j], true);
            total[j] += tile->scores[key][j];
        }
    }
    UNROLL for (int j = 0; j < vectors; j++) tile->total[j] = multiply_add(tile->total[j], kept[j], total[j]);
}

INLINE void attend_blocks(struct tile *tile, struct span rows, int vectors) {
    const struct cached_attention *args = tile->head->args;
    const struct span top = keys_seen(tile->head, rows.begin), bottom = keys_seen(tile->head, rows.end - 1);
    const bool is_plain = !args->mask && !word_float(args->softcap);
    for (word first = top.begin; first < bottom.end; first += BLOCK) {
        const word count = min_word(BLOCK, bottom.end - first);
        const bool hides = first < bottom.begin || first + count > top.end;
        line kept;
        score_block(tile, first, count, vectors);
        if (!is_plain) adjust_scores(tile, first, count, vectors);
        weigh_block(tile, first, count, is_plain ? word_float(args->scale) : 1, hides, kept, vectors);
        mix_block(tile, first, count, kept, vectors);
    }
}

// Fills the lanes of vector `j` with the rows from `first` on. Spare lanes repeat the last row.
static void take_rows(struct tile *tile, int j, word first, word count) {
    const struct cached_attention *args = tile->head->args;
    const float *queries[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        const word row = first + min_word(lane, count - 1);
        const struct span seen = keys_seen(tile->head, row);
        tile->begin[j][lane] = (int32_t)seen.begin;
        tile->end[j][lane] = (int32_t)seen.end;
        tile->masks[j * LANES + lane] = args->mask ? mask_of(tile->head, row) : NULL;
        tile->largest[j][lane] = sink_of(tile->head, row);
        queries[lane] = args->q + place_of(tile->head, row) * args->depth;
    }
    for (word channel = 0; channel < args->depth; channel += LANES) {
        vfloat square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) square[i] = load_upto(queries[i] + channel, args->depth - channel);
        transpose_square(square);
        UNROLL for (int i = 0; i < LANES; i++) tile->queries[channel + i][j] = square[i];
    }
    tile->total[j] = splat(args->sinks ? 1 : 0);
}

static void give_rows(const struct tile *tile, int j, word first, word count) {
    const word depth = tile->head->args->value_depth;
    vint sees = tile->begin[j] < tile->end[j];
    if (tile->head->args->sinks) sees &= tile->total[j] != 0;
    const vfloat factor = 1 / tile->total[j];
    float *rows[LANES];
    for (word i = 0; i < count; i++) rows[i] = tile->head->args->y + place_of(tile->head, first + i) * depth;
    for (word channel = 0; channel < depth; channel += LANES) {
        vfloat square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) square[i] = choose(sees, tile->sums[channel + i][j] * factor, splat(0));
        transpose_square(square);
        for (word i = 0; i < count; i++) store_upto(rows[i] + channel, square[i], depth - channel);
    }
}

void attend_tile(const struct key_head *head, struct span rows, float *scratch) {
    const word channels = round_up(head->args->value_depth, LANES), count = rows.end - rows.begin;
    const int vectors = (int)divide_up(count, LANES);
    struct tile tile = {.head = head, .sums = (line *)scratch};
    tile.scores = tile.sums + channels;
    tile.queries = tile.scores + BLOCK;
    memset(tile.sums, 0, (size_t)channels * sizeof(line));
    for (int j = 0; j < vectors; j++) take_rows(&tile, j, rows.begin + j * LANES, min_word(LANES, count - j * LANES));
    if (vectors == 3) attend_blocks(&tile, rows, 3);
    else if (vectors == 2) attend_blocks(&tile, rows, 2);
    else attend_blocks(&tile, rows, 1);
    for (int j = 0; j < vectors; j++) give_rows(&tile, j, rows.begin + j * LANES, min_word(LANES, count - j * LANES));
}
