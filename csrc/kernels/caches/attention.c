// Attention over a cache: which method suits its sizes, and how threads share it.
#include "attention.h"

// Fewer rows than this would leave most lanes of a tile idle.
enum { FEW_ROWS = LANES < 8 ? 8 : LANES, LEAST_SPAN = 64 };
_Static_assert((int)FEW_ROWS <= (int)MOST_FEW_ROWS, "the partial results must fit");

INLINE word partial_floats(const struct cached_attention *args) { return rows_of(args) * (args->value_depth + 2); }

// The position is data, so the work is judged by the most keys that a row can see.
INLINE word most_keys(const struct cached_attention *args) {
    return args->window ? min_word(args->window, args->capacity) : args->capacity;
}

INLINE int64_t row_cost(const struct cached_attention *args) {
    return (int64_t)most_keys(args) * (args->depth + args->value_depth) / 8;
}

// The fewest that give every thread the same work.
static word spans_for(const struct cached_attention *args, const struct sharing *sharing) {
    const word heads = args->batch * args->key_heads, most = min_word(sharing->threads, most_keys(args) / LEAST_SPAN);
    if (rows_of(args) > FEW_ROWS) return 0;
    if (heads >= TASKS_PER_THREAD * sharing->threads) return 1;
    if (heads * rows_of(args) * row_cost(args) < 2 * sharing->task_work) return 1;
    word spans = 1;
    while (spans < most && heads * spans % sharing->threads) spans++;
    return spans;
}

static struct schedule schedule_attention(struct cached_attention *args, const struct sharing *sharing) {
    const word heads = args->batch * args->key_heads, rows = rows_of(args);
    const word spans = args->spans = spans_for(args, sharing);
    const word pieces = spans ? spans : divide_up(rows, TILE_ROWS);
    struct schedule schedule = in_rounds(sharing, heads * pieces, rows * row_cost(args) / pieces);
    if (spans > 1) schedule = (struct schedule){.tasks = heads * spans, .rounds = 1};
    const word floats = spans ? few_rows_scratch(args) + partial_floats(args) : tile_scratch(args);
    schedule.scratch = floats * (word)sizeof(float);
    return schedule;
}

// Writes a key head's rows from the partial results of its spans.
static void join(const struct key_head *head, const float *partials, word spans) {
    const struct cached_attention *args = head->args;
    const word depth = args->value_depth, pitch = partial_floats(args);
    for (word row = 0; row < rows_of(args); row++, partials += depth + 2) {
        float *y = args->y + place_of(head, row) * depth;
        memset(y, 0, (size_t)depth * sizeof(float));
        const struct span seen = keys_seen(head, row);
        if (seen.begin == seen.end) continue;
        const vfloat sink = splat(sink_of(head, row));
        vfloat largest = sink;
        for (word span = 0; span < spans; span++) largest = at_least(splat(partials[span * pitch + depth]), largest);
        vfloat total = args->sinks ? decay(sink - shift_for(largest), true) : splat(0);
        for (const float *part = partials; part < partials + spans * pitch; part += pitch) {
            const vfloat weight = decay(part[depth] - shift_for(largest), true);
            total = multiply_add(weight, splat(part[depth + 1]), total);
            for (word i = 0; i < depth; i += LANES) {
                const word left = depth - i;
                store_upto(y + i, multiply_add(weight, load_upto(part + i, left), load_upto(y + i, left)), left);
            }
        }
        if (args->sinks && total[0] == 0) memset(y, 0, (size_t)depth * sizeof(float));
        else scale_row(y, depth, 1 / total[0]);
    }
}

static void attend_spans(const struct cached_attention *args, const struct task *task) {
    const word spans = args->spans;
    const struct span part = share(task, args->batch * args->key_heads * spans);
    float *scratch = task->scratch, *own = scratch + few_rows_scratch(args);
    for (word item = part.begin; item < part.end; item++) {
        const struct key_head head = key_head_at(args, item / spans);
        attend_few_rows(&head, item % spans, spans > 1 ? args->partials + item * partial_floats(args) : own, scratch);
        if (spans == 1) join(&head, own, 1);
    }
}

// Later rows see more keys, so a task takes tiles from all along the prompt.
static void attend_tiles(const struct cached_attention *args, const struct task *task) {
    const word rows = rows_of(args), tiles = divide_up(rows, TILE_ROWS);
    for (word item = task->index; item < args->batch * args->key_heads * tiles; item += task->count) {
        const struct key_head head = key_head_at(args, item / tiles);
        const word first = item % tiles * TILE_ROWS;
        attend_tile(&head, (struct span){first, min_word(first + TILE_ROWS, rows)}, task->scratch);
    }
}

KERNEL(cached_attention, struct cached_attention, schedule_attention) {
    if (args->spans) attend_spans(args, task);
    else attend_tiles(args, task);
}

static struct schedule schedule_join(struct cached_attention *args, const struct sharing *sharing) {
    args->spans = spans_for(args, sharing);
    if (args->spans < 2) return (struct schedule){0};
    return in_tasks(sharing, args->batch * args->key_heads, args->spans * partial_floats(args) / 4);
}

KERNEL(join_key_spans, struct cached_attention, schedule_join) {
    const struct span part = share(task, args->batch * args->key_heads);
    for (word index = part.begin; index < part.end; index++) {
        const struct key_head head = key_head_at(args, index);
        join(&head, args->partials + index * args->spans * partial_floats(args), args->spans);
    }
}
