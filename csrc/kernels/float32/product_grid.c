// How a matrix product is shared between threads.
#include "product.h"

// Vector multiply-adds that pay for handing work to another thread.
enum { THREAD_WORK = 2048 };
// The least rows in a piece, and the least columns in a piece of a product that prepares its rows again in each.
enum { PIECE_ROWS = 96, PAIRED_PIECE_COLUMNS = 512, NARROWED_PIECE_COLUMNS = 192 };

// Threads that share rows pass them between their caches, in this step and the next.
static const double SHARED_ROWS_COST = 1.15;

// The columns of the widest of `across` parts. The last part has the most panels, and its last panel may be narrow.
static word widest_part(struct product_shape shape, word across) {
    const word panels = divide_up(shape.columns, shape.panel), most = divide_up(panels, across);
    const word last = shape.columns - (panels - most) * shape.panel;
    if (across == 1) return last;
    return max_word(last, (panels % across == 1 ? most - 1 : most) * shape.panel);
}

static struct task_grid cheapest_grid(word threads, struct product_shape shape) {
    word best = 1;
    double least = 0;
    for (word across = 1; across <= min_word(threads, divide_up(shape.columns, shape.panel)); across++) {
        const word height = divide_up(shape.rows, threads / across) * shape.row_size;
        // Besides its arithmetic, each thread fetches its rows of one matrix and its columns of the other.
        const double area = (double)(height + 6) * (double)(widest_part(shape, across) + 8);
        const double cost = across == 1 ? area : area * SHARED_ROWS_COST;
        if (across == 1 || cost < least) best = across, least = cost;
    }
    return (struct task_grid){min_word(threads / best, shape.rows), best, 1};
}

static int64_t multiply_adds(struct product_shape shape, word rows) {
    return (int64_t)rows * shape.depth * divide_up(shape.columns, LANES);
}

static word most_row_pieces(struct product_shape shape) {
    return min_word(shape.rows, shape.rows * shape.row_size / PIECE_ROWS);
}

// Each round reads all the weights, so it needs many rows.
word product_rounds(const struct sharing *sharing, struct product_shape shape, word down) {
    return rounds_for(sharing, multiply_adds(shape, shape.rows * shape.row_size), most_row_pieces(shape) / down);
}

struct task_grid product_grid(const struct sharing *sharing, struct product_shape shape) {
    // With few rows, the time goes to reading the weights.
    const int64_t work = multiply_adds(shape, max_word(shape.rows * shape.row_size, 2));
    struct task_grid grid = cheapest_grid(max_word(1, at_most_word(work / THREAD_WORK, sharing->threads)), shape);
    if (grid.across == 1) {
        const bool weights_stay_cached = (int64_t)16 * shape.depth * shape.columns <= cache_bytes;
        const word piece_columns = shape.paired_depth              ? PAIRED_PIECE_COLUMNS
                                   : shape.arithmetic != IN_FLOATS ? NARROWED_PIECE_COLUMNS
                                                                   : shape.panel;
        if (weights_stay_cached) grid.down *= pieces_for(sharing, work, most_row_pieces(shape) / grid.down);
        else if (shape.row_size == 1) grid.across = pieces_for(sharing, work, shape.columns / piece_columns);
    }
    grid.rounds = product_rounds(sharing, shape, grid.down);
    return grid;
}
