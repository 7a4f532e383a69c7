// The schedule of `layers`: which neighbouring layers run as a chain, and how a chain or a lone layer is shared out.
#include "layer.h"
#include "product.h"

enum { HEADER_FLOATS = 2 * MOST_LAYERS };
// The most neighbouring layers that are cut into chains together.
enum { LONGEST_RUN = 256 };
// A band of a chain has at least this many pixels, which is enough for its tiles to be full.
enum { BAND_PIXELS = 32, MATRIX_BAND_PIXELS = 96, NARROWED_BAND_ROWS = 3 };
// With fewer pixels than this for each thread, threads share out channels instead.
enum { THREAD_PIXELS = 20 };
enum { LONG_ROW = 256 };
// What it costs to write a vector beyond the cache and read it back, in multiply-adds.
enum { TRAFFIC_COST = 8 };
// What an output costs beyond its sum's terms, to start, activate and store.
enum { OUTPUT_COST = 8 };
// What each thread adds to the cost of meeting between two steps, as bytes of output times their terms.
enum { MEETING_COST = 50000 };

// The share of the cache that a chain's rings and weights may fill, and the share above which a tensor leaves it.
static const double HELD_SHARE = 5.0 / 8, SPILLED_SHARE = 1.0 / 3;

static bool sums_channels(const struct stage *stage) {
    return stage->layer.kind == DENSE || stage->layer.kind == NARROW;
}

// The terms in each output's sum.
static word depth_of(const struct stage *stage) {
    const struct layer *layer = &stage->layer;
    if (layer->kind == SPREAD) return stage->input.channels;
    return layer->down.size * layer->across.size * (sums_channels(stage) ? stage->input.channels / layer->groups : 1);
}

static int64_t weight_bytes(const struct stage *stage) {
    return (int64_t)(stage->layer.arithmetic == IN_FLOATS ? 4 : 2) * depth_of(stage) * stage->output.channels;
}

static word row_bytes(const struct stage *stage) { return 4 * stage->output.width * stage->output.channels; }

static word chained_band(const struct stage *stage) {
    const word pixels = stage->layer.arithmetic == IN_BFLOAT_TILES ? MATRIX_BAND_PIXELS : BAND_PIXELS;
    return min_word(stage->output.height, divide_up(pixels, stage->output.width));
}

// A band of windows in bfloat16 narrows again the rows that it shares with the band before, so it is made taller.
static void set_bands(struct stage *const *stages, word count) {
    word least = 1;
    for (word i = 0; i < count; i++)
        if (stages[i]->layer.arithmetic == IN_BFLOAT_TILES && stages[i]->layer.down.size > 1)
            least = NARROWED_BAND_ROWS;
    for (word i = 0; i < count; i++)
        stages[i]->band = min_word(stages[i]->output.height, max_word(least, chained_band(stages[i])));
}

static word scratch_bytes(const struct stage *stage) {
    const struct layer *layer = &stage->layer;
    if (layer->kind == DENSE) return dense_scratch(layer, &stage->input, &stage->output, stage->band);
    if (layer->kind == NARROW) return narrow_scratch(layer, &stage->input, &stage->output, stage->band);
    return layer->kind == MAX_POOL || layer->kind == AVERAGE_POOL ? pool_scratch(layer) : 0;
}

// A layer's vertical window, as it acts on one of the phases of a dilation.
static struct window window_in_phase(const struct stage *stage, word phases) {
    const struct window down = stage->layer.down;
    return phases == 1 ? down : (struct window){down.size, 1, 1, down.before / phases};
}

// How many rows of its input a layer reads for some of its output's.
static word rows_read(const struct stage *stage, word phases, word rows) {
    const struct window down = window_in_phase(stage, phases);
    if (stage->layer.kind == SPREAD) return divide_up(rows - 1, down.size) + 1;
    return (rows - 1) * down.stride + (down.size - 1) * down.dilation + 1;
}

// The rows of its input that a layer needs at once, in a chain.
static word ring_rows(const struct stage *stage, word phases) {
    return min_word(stage->input.height, rows_read(stage, phases, stage->band));
}

// A vertical dilation that all of a chain's windows share, or 1.
static word count_phases(struct stage *const *stages, word count) {
    word phases = 1;
    for (word i = 0; i < count; i++) phases = max_word(phases, stages[i]->layer.down.dilation);
    for (word i = 0; i < count && phases > 1; i++) {
        const struct layer *layer = &stages[i]->layer;
        const struct window down = layer->down;
        const bool is_spaced_alike = down.size == 1 || down.dilation == phases;
        const bool shares_it = is_spaced_alike && down.stride == 1 && down.before % phases == 0;
        const bool keeps_height = stages[i]->output.height == stages[i]->input.height;
        if (!shares_it || !keeps_height || (layer->kind != DENSE && layer->kind != DEPTHWISE)) return 1;
    }
    return phases;
}

static bool fits_cache(struct stage *const *stages, word count, word phases) {
    int64_t held = weight_bytes(stages[0]);
    for (word i = 1; i < count; i++)
        held += weight_bytes(stages[i]) + (int64_t)row_bytes(stages[i - 1]) * ring_rows(stages[i], phases);
    return (double)held <= (double)cache_bytes * HELD_SHARE;
}

// It weighs, for one thread, the traffic that is saved against the rows that a neighbour computes too and the wait for
// the thread with the most rows.
static double gain_of_chain(const struct sharing *sharing, struct stage *const *stages, word count) {
    if (count > MOST_LAYERS) return 0;
    if (sharing->chains_freely) return __builtin_inf();
    const word phases = count_phases(stages, count), threads = sharing->threads;
    set_bands(stages, count);
    if (!fits_cache(stages, count, phases)) return 0;

    const struct stage *last = stages[count - 1];
    const word batch = last->batch;
    word rows = divide_up(batch * last->output.height, threads);
    const double fair_rows = (double)(batch * last->output.height) / (double)threads;
    const double waited = ((double)rows - fair_rows) * (double)row_bytes(last) * (double)depth_of(last);
    // Of two threads, each has only one neighbour.
    const double borders = batch % threads == 0 ? 0 : threads == 2 ? 0.5 : 1;
    double saved = 0, repeated = 0;
    for (word i = count - 2; i >= 0; i--) {
        rows = rows_read(stages[i + 1], phases, rows);
        const double own_rows = (double)(batch * stages[i]->output.height) / (double)threads;
        const double bytes = (double)row_bytes(stages[i]);
        const double row_cost = bytes * (double)(depth_of(stages[i]) + OUTPUT_COST);
        if (rows > own_rows) repeated += ((double)rows - own_rows) * row_cost * borders;
        // Between threads a small tensor is dear too: its memory was last another's.
        const bool leaves_cache = threads > 1 || own_rows * bytes > (double)cache_bytes * SPILLED_SHARE;
        if (leaves_cache) saved += own_rows * bytes * TRAFFIC_COST;
    }
    return saved - repeated - waited;
}

// Cuts a run of layers at its smallest tensors, as long as the pieces gain more than the whole, and gives their gain.
// The rows that two threads both compute double with each stride, so a long chain may pay and its halves pay more.
static double cut_into_chains(const struct sharing *sharing, struct stage *const *stages, word count) {
    stages[0]->count = count;
    if (count == 1) return 0;
    const double whole = gain_of_chain(sharing, stages, count);
    if (whole > 0 && sharing->threads == 1) return whole;
    word cut = 1, least_bytes = INTPTR_MAX, least_skew = 0;
    for (word i = 1; i < count; i++) {
        const word bytes = stages[i - 1]->output.height * row_bytes(stages[i - 1]);
        const word skew = max_word(2 * i - count, count - 2 * i);
        if (bytes < least_bytes || (bytes == least_bytes && skew < least_skew))
            cut = i, least_bytes = bytes, least_skew = skew;
    }
    const double pieces = cut_into_chains(sharing, stages, cut) + cut_into_chains(sharing, stages + cut, count - cut);
    if (whole <= 0 || whole + MEETING_COST * (double)sharing->threads < pieces) return pieces;
    stages[0]->count = count;
    return whole;
}

// Turns a stage's output into a ring at `offset` floats of the scratch memory, and gives the offset after it.
static word make_ring(struct stage *stage, struct stage *reader, word phases, word offset) {
    struct image *ring = &stage->output;
    ring->data = (float *)UNUSED_POINTER;
    ring->pitch = stage->layer.kind == SPREAD ? ring->channels : round_up(ring->channels, LANES);
    ring->row_stride = ring->width * ring->pitch;
    ring->image_stride = 0;
    ring->ring = ring_rows(reader, phases);
    ring->ring_offset = offset;
    reader->input = *ring;
    return offset + round_up(ring->ring * ring->row_stride, 16);
}

static struct schedule schedule_chain(const struct sharing *sharing, struct stage *const *stages, word count) {
    struct stage *first = stages[0], *last = stages[count - 1];
    const word phases = first->phases = count_phases(stages, count);
    set_bands(stages, count);
    for (word i = 1; i < count; i++)
        first->work_offset = make_ring(stages[i - 1], stages[i], phases, first->work_offset);
    word scratch = 0;
    int64_t work = 0;
    for (word i = 0; i < count; i++) {
        struct stage *stage = stages[i];
        stage->layer.down = window_in_phase(stage, phases);
        scratch = max_word(scratch, scratch_bytes(stage));
        work += (int64_t)stage->batch * stage->output.height * (row_bytes(stage) / 4) * depth_of(stage);
    }
    work /= LANES;
    const word rows = last->batch * last->output.height, threads = sharing->threads;
    const word tasks = min_word(threads * pieces_for(sharing, work, rows / threads / last->band), rows);
    return (struct schedule){
        .tasks = tasks,
        .rounds = rounds_for(sharing, work, rows / tasks / last->band),
        .scratch = first->work_offset * (word)sizeof(float) + scratch,
        .followers = count - 1,
    };
}

static bool has_even_pixels(const struct image *image) {
    return image->row_stride == image->width * image->pitch && image->image_stride == image->height * image->row_stride;
}

// Makes an image one column of `pixels`.
static void stand_upright(struct image *image, word pixels) {
    image->height = pixels;
    image->width = 1;
    image->row_stride = image->pitch;
}

// Work is cut into bands of rows, so a product's pixels and a long signal are stood on end. True for a product.
static bool turn_for_sharing(struct stage *stage) {
    struct layer *layer = &stage->layer;
    struct image *x = &stage->input, *y = &stage->output;
    if (layer->kind != DENSE) return false;
    if (is_pointwise(layer, x, y) && has_even_pixels(x) && has_even_pixels(y)) {
        const word pixels = stage->batch * y->height * y->width;
        stand_upright(x, pixels);
        stand_upright(y, pixels);
        y->image_stride *= stage->batch;
        stage->batch = 1;
        return true;
    }
    const struct window down = layer->down;
    const bool is_flat = down.size == 1 && down.stride == 1 && down.dilation == 1 && !down.before;
    if (is_flat && x->height == 1 && y->height == 1 && y->width > LONG_ROW && !layer->folds) {
        stand_upright(x, x->width);
        stand_upright(y, y->width);
        layer->down = layer->across;
        layer->across = down;
    }
    return false;
}

// A band's padded copy stays in the cache. Large weights are read once for each band, so they get larger ones.
static word cached_band(const struct stage *stage) {
    const word room = cache_bytes / (weight_bytes(stage) < cache_bytes / 4 ? 16 : 2), height = stage->output.height;
    const int64_t bytes_per_row = (int64_t)4 * stage->layer.down.stride * stage->input.width * stage->input.channels;
    const word most = max_word(chained_band(stage), (word)(room / bytes_per_row));
    return divide_up(height, divide_up(height, most));
}

static struct task_grid grid_for_sums(const struct sharing *sharing, const struct stage *stage) {
    const struct layer *layer = &stage->layer;
    const struct image *y = &stage->output;
    struct product_shape shape = {
        .rows = stage->batch * y->height,
        .row_size = y->width,
        .depth = depth_of(stage),
        .columns = y->channels / layer->groups,
        .panel = layer->panel,
        .paired_depth = layer->paired_depth,
        .arithmetic = layer->arithmetic,
    };
    struct task_grid grid = product_grid(sharing, shape);
    shape.columns = y->channels;
    grid.rounds = product_rounds(sharing, shape, grid.down);
    return grid;
}

static struct task_grid grid_for_channels(const struct sharing *sharing, const struct stage *stage) {
    const word rows = stage->batch * stage->output.height, width = stage->output.width;
    const word vectors = max_word(1, stage->output.channels / LANES);
    const int64_t row_work = (int64_t)width * depth_of(stage);
    const int64_t cost = 2 * row_work + width * (LANES / 4);
    const word tasks = min_word(sharing->threads, tasks_for(sharing, rows * vectors, cost));
    // On a small image the products on either side share out channels, and a thread should read what it wrote.
    const bool is_small = rows * width < THREAD_PIXELS * tasks || rows < tasks;
    struct task_grid grid = {tasks, 1, 1};
    if (is_small && stage->layer.kind != SPREAD) grid = (struct task_grid){1, min_word(tasks, vectors), 1};
    grid.rounds = rounds_for(sharing, row_work * rows * vectors, rows / grid.down);
    return grid;
}

static struct schedule schedule_alone(const struct sharing *sharing, struct stage *stage) {
    const bool is_product = turn_for_sharing(stage);
    const struct task_grid grid =
        sums_channels(stage) ? grid_for_sums(sharing, stage) : grid_for_channels(sharing, stage);
    stage->band = sums_channels(stage) && !is_product ? cached_band(stage) : stage->output.height;
    stage->column_parts = grid.across;
    return (struct schedule){
        .tasks = grid.down * grid.across,
        .rounds = grid.rounds,
        .scratch = stage->work_offset * (word)sizeof(float) + scratch_bytes(stage),
    };
}

// The first stage of a run cuts all of it, and so gives the first of each chain its `count`.
struct schedule schedule_layers(struct stage *stage, const struct sharing *sharing) {
    struct stage *stages[LONGEST_RUN];
    const word most = stage->count ? stage->count : LONGEST_RUN;
    word count = 1;
    for (stages[0] = stage; count < most && stages[count - 1]->feeds_next; count++)
        stages[count] = next_stage(stages[count - 1]);
    if (!stage->count) cut_into_chains(sharing, stages, count);
    stage->phases = stage->column_parts = 1;
    stage->work_offset = HEADER_FLOATS;
    return stage->count == 1 ? schedule_alone(sharing, stage) : schedule_chain(sharing, stages, stage->count);
}
