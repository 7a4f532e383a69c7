// A copy between any two strided layouts: views, concatenation and padding.
#include "copies.h"

// What one tile reads and writes stays in the first-level cache.
enum { TILE_BYTES = 8192, LINE_BYTES = 128 };

typedef uint32 quad __attribute__((vector_size(16), aligned(4)));

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad){__VA_ARGS__})
#endif

INLINE void transpose_4x4(char *to, word to_stride, const char *from, word from_stride) {
    quad lines[4];
    UNROLL for (int i = 0; i < 4; i++) memcpy(&lines[i], from + i * from_stride, sizeof(quad));
    quad a = SHUFFLE(lines[0], lines[1], 0, 4, 1, 5), b = SHUFFLE(lines[2], lines[3], 0, 4, 1, 5);
    quad c = SHUFFLE(lines[0], lines[1], 2, 6, 3, 7), d = SHUFFLE(lines[2], lines[3], 2, 6, 3, 7);
    quad turned[4] = {SHUFFLE(a, b, 0, 1, 4, 5), SHUFFLE(a, b, 2, 3, 6, 7), SHUFFLE(c, d, 0, 1, 4, 5),
                      SHUFFLE(c, d, 2, 3, 6, 7)};
    UNROLL for (int i = 0; i < 4; i++) memcpy(to + i * to_stride, &turned[i], sizeof(quad));
}

// Both sizes are at least 4. The last block of each axis overlaps the one before it.
static void transpose_words(char *to, const char *from, struct copy_axis rows, struct copy_axis columns) {
    for (word r = 0; r < rows.size; r += 4) {
        word row = min_word(r, rows.size - 4);
        for (word c = 0; c < columns.size; c += 4) {
            word column = min_word(c, columns.size - 4);
            transpose_4x4(to + row * rows.write + 4 * column, rows.write, from + 4 * row + column * columns.read,
                          columns.read);
        }
    }
}

// Between two or three planes and pixels, as for a picture. The compiler vectorises these when `planes` is constant.
INLINE void interleave(uint32 *restrict to, const uint32 *restrict from, word plane_stride, word pixels, int planes) {
    for (word i = 0; i < pixels; i++)
        UNROLL for (int p = 0; p < planes; p++) to[i * planes + p] = from[p * plane_stride + i];
}

INLINE void separate(uint32 *restrict to, const uint32 *restrict from, word plane_stride, word pixels, int planes) {
    INDEPENDENT for (word i = 0; i < pixels; i++)
        UNROLL for (int p = 0; p < planes; p++) to[p * plane_stride + i] = from[i * planes + p];
}

static void copy_tile(char *to, const char *from, struct copy_axis rows, struct copy_axis columns, word width) {
    const bool is_aligned = ((word)to | (word)from | rows.write | columns.read) % 4 == 0;
    if (width == 4 && rows.read == 4 && columns.write == 4 && is_aligned) {
        uint32 *target = (uint32 *)to;
        const uint32 *source = (const uint32 *)from;
        if (rows.size >= 4 && columns.size >= 4) return transpose_words(to, from, rows, columns);
        if (columns.size == 2 && rows.write == 8) return interleave(target, source, columns.read / 4, rows.size, 2);
        if (columns.size == 3 && rows.write == 12) return interleave(target, source, columns.read / 4, rows.size, 3);
        if (rows.size == 2 && columns.read == 8) return separate(target, source, rows.write / 4, columns.size, 2);
        if (rows.size == 3 && columns.read == 12) return separate(target, source, rows.write / 4, columns.size, 3);
    }
    // A few short columns make a poor inner loop.
    if (columns.size < 8 && rows.size > columns.size && columns.size * width <= 64) {
        struct copy_axis longer = rows;
        rows = columns;
        columns = longer;
    }
    for (word row = 0; row < rows.size; row++)
        copy_run(to + row * rows.write, columns.write, from + row * rows.read, columns.read, columns.size, width);
}

INLINE word magnitude(word stride) { return max_word(stride, -stride); }

// At some sizes, such as a batch of 1, all that is left is one wide element.
INLINE bool is_one_run(const struct strided_copy *args) {
    return args->tiles == 1 && args->rows.size == 1 && args->columns.size == 1;
}

static struct schedule schedule_strided_copy(struct strided_copy *args, const struct sharing *sharing) {
    const struct copy_axis rows = args->rows, columns = args->columns;
    // A border whose width depends on the sizes may be empty.
    if (!args->width || !rows.size || !columns.size) return (struct schedule){0};
    const word elements = max_word(TILE_BYTES / args->width, 1);
    // The tile of a transpose is at least a cache line high.
    const bool is_transpose = rows.read && magnitude(rows.read) < magnitude(columns.read);
    const word least_rows = is_transpose ? min_word(rows.size, max_word(LINE_BYTES / args->width, 1)) : 1;
    args->tile_columns = min_word(columns.size, max_word(elements / least_rows, 1));
    args->tile_rows = min_word(rows.size, elements / args->tile_columns);
    args->tiles = divide_up(rows.size, args->tile_rows) * divide_up(columns.size, args->tile_columns);
    for (word axis = 0; axis < args->rank; axis++) args->tiles *= args->outer[axis].size;
    if (!args->tiles) return (struct schedule){0};
    if (is_one_run(args)) return in_tasks(sharing, args->width / 16, 1);
    return in_tasks(sharing, args->tiles, args->tile_rows * args->tile_columns * (1 + args->width / 16));
}

KERNEL(strided_copy, struct strided_copy, schedule_strided_copy) {
    if (is_one_run(args)) {
        const struct span bytes = share(task, args->width);
        memcpy(args->target + bytes.begin, args->source + bytes.begin, (size_t)(bytes.end - bytes.begin));
        return;
    }
    word across = divide_up(args->columns.size, args->tile_columns), down = divide_up(args->rows.size, args->tile_rows);
    struct span part = share(task, args->tiles);
    for (word tile = part.begin; tile < part.end; tile++) {
        struct copy_axis rows = args->rows, columns = args->columns;
        word column = tile % across * args->tile_columns, row = tile / across % down * args->tile_rows;
        word from = row * rows.read + column * columns.read, to = row * rows.write + column * columns.write;
        for (word axis = 0, rest = tile / across / down; rest; rest /= args->outer[axis++].size) {
            from += rest % args->outer[axis].size * args->outer[axis].read;
            to += rest % args->outer[axis].size * args->outer[axis].write;
        }
        rows.size = min_word(args->tile_rows, rows.size - row);
        columns.size = min_word(args->tile_columns, columns.size - column);
        copy_tile(args->target + to, args->source + from, rows, columns, args->width);
    }
}
