// An ensemble of decision trees. A block of rows goes through one tree after another, so that a tree stays cached,
// and several walks are under way at once, so that none waits for its own loads.
#include "types.h"

enum { BLOCK_ROWS = 64, WALKERS = 8 };
enum { COLUMN, LIMIT, BELOW, STEP_WORDS = 4 };  // A step's last word is the place above.

// Keys are integers in the order of the floats, and NaN is the lowest.
#define WALK(real, key, lowest)                                                                                  \
    static void make_keys_##real(const struct forest *args, word first, word rows, void *memory) {               \
        const real *x = (const real *)args->source + first * args->features;                                     \
        key *keys = memory;                                                                                      \
        for (word row = 0; row < rows; row++, x += args->features)                                               \
            for (word i = 0; i < args->column_count; i++) {                                                      \
                const real value = x[args->columns[i] >> 1];                                                     \
                key bits;                                                                                        \
                memcpy(&bits, &value, sizeof bits);                                                              \
                bits = bits < 0 ? lowest - bits : bits;                                                          \
                *keys++ = value != value ? lowest : args->columns[i] & 1 ? -bits : bits;                         \
            }                                                                                                    \
    }                                                                                                            \
    INLINE void walk_##real(const struct forest *args, word *places, const void *keys, const word *starts) {     \
        for (bool is_walking = true; is_walking;) {                                                              \
            word highest = 0;                                                                                    \
            UNROLL for (int i = 0; i < WALKERS; i++) {                                                           \
                const key *step = (const key *)args->steps + places[i] * STEP_WORDS;                             \
                places[i] = (word)step[BELOW + (((const key *)keys)[starts[i] + step[COLUMN]] > step[LIMIT])];   \
                highest = max_word(highest, places[i]);                                                          \
            }                                                                                                    \
            is_walking = highest >= args->leaves;                                                                \
        }                                                                                                        \
    }
WALK(float32, int32, INT32_MIN)
WALK(float64, int64, INT64_MIN)

// For a maximum or a minimum, NaN stands for no vote.
#define VOTE(real)                                                                                               \
    INLINE real fold_##real(word fold, real score, real weight) {                                                \
        if (fold == FOLD_SUM) return score + weight;                                                             \
        return score != score || (fold == FOLD_MAX ? weight > score : weight < score) ? weight : score;          \
    }                                                                                                            \
    INLINE void vote_##real(const struct forest *args, word row, word leaf) {                                    \
        const word targets = args->targets, fold = args->fold;                                                   \
        real *restrict scores = (real *)args->scores + row * targets;                                            \
        const real *restrict weights = args->weights;                                                            \
        if (args->starts) {                                                                                      \
            for (int64 i = args->starts[leaf]; i < args->starts[leaf + 1]; i++)                                  \
                scores[args->voted[i]] = fold_##real(fold, scores[args->voted[i]], weights[i]);                  \
        } else if (targets == 1) {                                                                               \
            *scores = fold_##real(fold, *scores, weights[leaf]);                                                 \
        } else {                                                                                                 \
            for (word i = 0; i < targets; i++) scores[i] = fold_##real(fold, scores[i], weights[leaf * targets + i]); \
        }                                                                                                        \
    }
EACH_FLOAT(VOTE)

// Each row meets the trees in their order, so its sums do not depend on the rows beside it.
static void score_block(const struct forest *args, word first, word rows, void *keys) {
    (args->has_wide_rows ? make_keys_float64 : make_keys_float32)(args, first, rows, keys);
    const float blank = args->fold == FOLD_SUM ? 0 : __builtin_nanf("");
    for (word i = first * args->targets; i < (first + rows) * args->targets; i++) {
        if (args->has_wide_weights) ((float64 *)args->scores)[i] = blank;
        else ((float32 *)args->scores)[i] = blank;
    }
    for (word tree = 0, row = 0; tree < args->trees;) {
        word places[WALKERS], starts[WALKERS], owners[WALKERS];
        int count = 0;
        UNROLL for (int i = 0; i < WALKERS; i++) {
            count += tree < args->trees;
            places[i] = tree < args->trees ? (word)args->roots[tree] : 0;
            owners[i] = first + row, starts[i] = row * args->column_count;
            if (++row == rows) row = 0, tree++;
        }
        if (args->has_wide_rows) walk_float64(args, places, keys, starts);
        else walk_float32(args, places, keys, starts);
        for (int i = 0; i < count; i++) {
            if (args->has_wide_weights) vote_float64(args, owners[i], places[i]);
            else vote_float32(args, owners[i], places[i]);
        }
    }
}

static struct schedule schedule_forest(struct forest *args, const struct sharing *sharing) {
    const int64_t per_tree = 64 + (args->starts ? 0 : args->targets / 4);
    struct schedule schedule = in_rounds(sharing, args->rows, args->trees * per_tree + args->column_count);
    schedule.scratch = min_word(args->rows, BLOCK_ROWS) * args->column_count * (word)sizeof(int64);
    return schedule;
}

KERNEL(forest, struct forest, schedule_forest) {
    const struct span part = share(task, args->rows);
    for (word first = part.begin; first < part.end; first += BLOCK_ROWS)
        score_block(args, first, min_word(BLOCK_ROWS, part.end - first), task->scratch);
}
