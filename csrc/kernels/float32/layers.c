// Runs a chain of layers depth first, a band of rows at a time. What passes between them lives in small rings that stay
// in the cache, and no row is computed twice except where two threads meet.
#include "layer.h"

// A stage at work on one image.
struct cursor {
    const struct stage *stage;
    struct band band;
    word *done;  // How many rows are computed. It lies at the start of the scratch memory, to last from task to task.
};

static word phase_height(word height, word phase, word phases) { return divide_up(height - phase, phases); }

static struct image image_at(const struct image *image, word index, word phase, word phases, float *scratch) {
    struct image one = *image;
    one.height = phase_height(image->height, phase, phases);
    if (image->ring) {
        one.data = scratch + image->ring_offset;
    } else {
        one.data += index * image->image_stride + phase * image->row_stride;
        one.row_stride *= phases;
    }
    return one;
}

static struct span rows_read(const struct layer *layer, struct span rows) {
    if (layer->kind == SPREAD)
        return (struct span){rows.begin / layer->down.size, divide_up(rows.end, layer->down.size)};
    return reach(&layer->down, rows);
}

static void compute_band(const struct layer *layer, const struct band *band) {
    if (layer->kind == DENSE) return dense_band(layer, band);
    if (layer->kind == DEPTHWISE) return depthwise_band(layer, band);
    if (layer->kind == SPREAD) return spread_band(layer, band);
    if (layer->kind == NARROW) return narrow_band(layer, band);
    const float_mode mode = flush_subnormals(false);
    if (layer->kind == SCALING) scaling_band(layer, band);
    else pool_band(layer, band);
    restore_mode(mode);
}

// Computes those of `rows` that are still missing, each band after the rows that it reads.
static void produce(struct cursor *cursors, word index, struct span rows) {
    struct cursor *cursor = &cursors[index];
    struct band *band = &cursor->band;
    const struct layer *layer = &cursor->stage->layer;
    const word end = min_word(rows.end, band->y.height), ring = band->y.ring;
    for (word top = max_word(rows.begin, *cursor->done); top < end; top = *cursor->done = band->rows.end) {
        band->rows = (struct span){top, min_word(top + cursor->stage->band, end)};
        if (ring) band->rows.end = min_word(band->rows.end, (top / ring + 1) * ring);
        if (index) produce(cursors, index - 1, rows_read(layer, band->rows));
        compute_band(layer, band);
    }
}

static void run_image(const struct stage *args, const struct task *task, word image, word phase, struct span rows) {
    struct cursor cursors[MOST_LAYERS];
    const struct stage *stage = args;
    for (word i = 0; i < args->count; i++, stage = next_stage(stage)) {
        struct band band = {
            .x = i ? cursors[i - 1].band.y : image_at(&args->input, image, phase, args->phases, task->scratch),
            .y = image_at(&stage->output, image, phase, args->phases, task->scratch),
            .image = image,
            .part = task->index % args->column_parts,
            .parts = args->column_parts,
            .first_pixel = (image * stage->output.height + phase) * stage->output.width,
            .row_pixels = args->phases * stage->output.width,
            .scratch = (float *)task->scratch + args->work_offset,
        };
        cursors[i] = (struct cursor){stage, band, (word *)task->scratch + i};
        if (!task->follows || rows.begin <= 0 || args->count == 1) *cursors[i].done = 0;
    }
    produce(cursors, args->count - 1, rows);
}

KERNEL(layers, struct stage, schedule_layers) {
    const struct stage *last = args;
    for (word i = 1; i < args->count; i++) last = next_stage(last);
    const word height = last->output.height;
    const float_mode mode = flush_subnormals(true);
    word down = task->count / args->column_parts;
    struct span rows = part_of(args->batch * height, task->index / args->column_parts, down);
    for (word image = rows.begin / height; image * height < rows.end; image++) {
        for (word phase = 0, first = image * height; phase < args->phases; phase++) {
            word end = first + phase_height(height, phase, args->phases);
            if (first < rows.end && end > max_word(first, rows.begin))
                run_image(args, task, image, phase, (struct span){rows.begin - first, rows.end - first});
            first = end;
        }
    }
    restore_mode(mode);
}
