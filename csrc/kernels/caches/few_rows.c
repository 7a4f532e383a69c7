// Attention for the few rows of one token: all their scores, then their weights, then the sums of the values.
#include "attention.h"

// Turns a row's products into weights that are not yet divided, and notes the largest score and their total.
static void weigh(const struct key_head *head, word row, struct span keys, float *scores, float *notes) {
    const struct cached_attention *args = head->args;
    const float scale = word_float(args->scale), cap = word_float(args->softcap);
    const float *mask = args->mask ? mask_of(head, row) : NULL;
    const struct span seen = keys_seen(head, row);
    const int32_t begin = (int32_t)seen.begin, end = (int32_t)min_word(seen.end, keys.end);
    vfloat largest = splat(-INFINITE);
    for (word key = keys.begin; key < keys.end; key += LANES) {
        vfloat score = load_upto(scores + key - keys.begin, keys.end - key) * scale;
        if (cap) score = capped(score, cap);
        if (mask) score += load_mask(args, mask, key, keys.end - key);
        const vint numbers = lane_numbers() + (int32_t)key;
        score = choose((numbers >= begin) & (numbers < end), score, splat(-INFINITE));
        store(scores + key - keys.begin, score);
        largest = at_least(score, largest);
    }
    notes[0] = largest_lane(largest);
    const word padded = round_up(keys.end - keys.begin, LANES);
    notes[1] = exponentiate(scores, scores, padded, shift_for(splat(notes[0]))[0], true);
}

INLINE word pitch_of(const struct cached_attention *args) {
    const word window = min_word(args->window, args->capacity);
    return round_up(divide_up(window ? window + args->queries : args->capacity, args->spans), LINE_FLOATS);
}

word few_rows_scratch(const struct cached_attention *args) { return rows_of(args) * pitch_of(args); }

void attend_few_rows(const struct key_head *head, word span, float *partials, float *scores) {
    const struct cached_attention *args = head->args;
    const word rows = rows_of(args), pitch = pitch_of(args), width = args->value_depth + 2;
    const word first = keys_seen(head, 0).begin, count = keys_seen(head, rows - 1).end - first;
    const struct span part = part_of(count, span, args->spans), keys = {first + part.begin, first + part.end};
    const float *queries[MOST_FEW_ROWS] = {0};
    for (word row = 0; row < rows; row++) queries[row] = args->q + place_of(head, row) * args->depth;
    score_entries(scores, pitch, queries, rows, entries_in(head->keys, keys, args->depth));
    for (word row = 0; row < rows; row++)
        weigh(head, row, keys, scores + row * pitch, partials + (row + 1) * width - 2);
    mix_entries(partials, width, scores, pitch, rows, entries_in(head->values, keys, args->value_depth));
}
