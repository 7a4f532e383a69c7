// What every product with strips needs: the meaning of codes, and the sharing of work.
#include "strips.h"

INLINE vfloat numbers_at(const char *strip, word type, word start, word index) {
    const word bytes = width_of(type) * LANES;
    fetch_ahead(strip + start + index * bytes, 1);
    return load_numbers(type, strip + start, index);
}

// Where each block is one stretch. The types are constants wherever that matters for speed.
INLINE void find_in_blocks(const struct block_form *form, word scale_type, word shift_type, bool is_grouped,
                           const char *strip, struct span blocks, word bias, struct meaning *to, word pitch) {
    const word scales = form->scales.start, shifts = form->shifts.start;
    const word in_group = is_grouped ? form->group / form->block : blocks.end;
    const bool has_zero_points = form->has_zero_points;
    const vfloat lowest = splat((float)(bias - form->zero));
    for (word block = blocks.begin, group = is_grouped ? block / in_group : 0; block < blocks.end; group++) {
        vfloat scale_factor = splat(1), offset_factor = splat(1);
        const struct numbers *of_scales = &form->scale_factors, *of_offsets = &form->offset_factors;
        if (is_grouped) scale_factor = numbers_at(strip, of_scales->type, of_scales->start, group);
        if (is_grouped && of_offsets->type)
            offset_factor = numbers_at(strip, of_offsets->type, of_offsets->start, group);
        for (const word end = min_word(blocks.end, (group + 1) * in_group); block < end; block++, to += pitch) {
            const vfloat scale = numbers_at(strip, scale_type, scales, block) * scale_factor;
            vfloat offset = lowest * scale;
            if (shift_type) {
                const vfloat shift = numbers_at(strip, shift_type, shifts, block);
                offset = has_zero_points ? (lowest - shift) * scale : multiply_add(shift, offset_factor, offset);
            }
            *to = (struct meaning){scale, offset};
        }
    }
}

static void find_of_blocks(const struct block_form *form, const char *strip, struct span blocks, word bias,
                           struct meaning *to, word pitch) {
    const word scales = form->scales.type, shifts = form->shifts.type;
#define FIND_IF(scale_type, shift_type, is_grouped)                                  \
    if (scales == scale_type && shifts == shift_type && !form->group == !is_grouped) \
    return find_in_blocks(form, scale_type, shift_type, is_grouped, strip, blocks, bias, to, pitch)
    FIND_IF(FLOAT16_NUMBERS, NO_NUMBERS, false);
    FIND_IF(FLOAT16_NUMBERS, FLOAT16_NUMBERS, false);
    FIND_IF(FLOAT32_NUMBERS, NO_NUMBERS, false);
    FIND_IF(UINT8_NUMBERS, UINT8_NUMBERS, true);
    FIND_IF(INT8_NUMBERS, NO_NUMBERS, true);
    find_in_blocks(form, scales, shifts, form->group, strip, blocks, bias, to, pitch);
}

void find_meanings(const struct strip_product *args, word strip, struct span chunks, word bias, struct meaning *to,
                   word pitch) {
    const struct block_form *form = &args->form;
    if (form->block <= CHUNK) {
        const word each = stretches_in_chunk(form->block);
        const struct span blocks = {chunks.begin * each, chunks.end * each};
        return find_of_blocks(form, strip_at(args, strip), blocks, bias, to, pitch);
    }
    // Each block's meaning is found at the start, and then repeated for its chunks from the end backwards.
    const word repeats = form->block / CHUNK;
    const struct span blocks = {chunks.begin / repeats, divide_up(chunks.end, repeats)};
    find_of_blocks(form, strip_at(args, strip), blocks, bias, to, pitch);
    for (word block = blocks.end - 1, chunk = chunks.end - 1; block >= blocks.begin; block--) {
        const struct meaning meaning = to[(block - blocks.begin) * pitch];
        for (const word first = max_word(block * repeats, chunks.begin); chunk >= first; chunk--)
            to[(chunk - chunks.begin) * pitch] = meaning;
    }
}

struct schedule in_strips(struct strip_product *args, const struct sharing *sharing) {
    // Reading two bytes from memory takes about as long as a simple operation on an element.
    args->column_parts = tasks_for(sharing, divide_up(args->form.n, LANES), (int64_t)args->m * args->strip_bytes / 2);
    return (struct schedule){.tasks = args->column_parts, .rounds = 1};
}

// Fetching and unpacking a panel costs about as much as multiplying so many rows by it.
// A round does that again, so it needs more.
enum { UNPACKING_ROWS = LANES == 16 ? 20 : 6, LEAST_ROUND_ROWS = 96 };
// Threads that share rows fetch them from each other's caches, which costs as much as so many more columns. They pass
// their results on in the same way, which costs as much as so much more depth.
enum { SHARING_COLUMNS = 2 * LANES, SHARING_DEPTH = 10 * LANES };

struct schedule in_panels(struct strip_product *args, const struct sharing *sharing, word strips) {
    const word panels = divide_up(args->form.n, strips * LANES);
    const int64_t work = (int64_t)(args->m + UNPACKING_ROWS) * args->form.k * panels * strips;
    const word threads = max_word(1, at_most_word(work / sharing->task_work, sharing->threads));
    word down = 1, across = 1;
    int64_t least = INT64_MAX;
    for (word parts = 1; parts <= min_word(threads, args->m); parts++) {
        const word columns = min_word(threads / parts, panels);
        const word height = divide_up(args->m, parts) + UNPACKING_ROWS;
        const word width = divide_up(panels, columns) * strips * LANES + (columns > 1 ? SHARING_COLUMNS : 0);
        const int64_t cost = (int64_t)height * width * (args->form.k + (columns > 1 ? SHARING_DEPTH : 0));
        if (cost < least) least = cost, down = parts, across = columns;
    }
    args->column_parts = across * pieces_for(sharing, work, panels / across / 2);
    const word rounds = rounds_for(sharing, work, args->m / down / LEAST_ROUND_ROWS);
    return (struct schedule){.tasks = down * args->column_parts, .rounds = rounds};
}

struct portion portion_of(const struct strip_product *args, const struct task *task, word strips) {
    const word across = args->column_parts, all = divide_up(args->form.n, LANES);
    const struct span rows = part_of(args->m, task->index / across, task->count / across);
    const struct span panels = part_of(divide_up(all, strips), task->index % across, across);
    const struct product product = {
        .a = args->a + rows.begin * args->form.k,
        .a_pitch = args->form.k,
        .c = args->c + rows.begin * args->c_pitch,
        .c_pitch = args->c_pitch,
        .m = rows.end - rows.begin,
        .n = args->form.n,
        .k = args->form.k,
        .epilogue = &args->epilogue,
        .row = rows.begin,
    };
    return (struct portion){product, {panels.begin * strips, min_word(panels.end * strips, all)}};
}

void store_totals(const struct strip *place, word top, word height, vfloat (*totals)[PANEL_STRIPS]) {
    if (place->columns == PANEL_STRIPS * LANES) {
        for (word i = 0; i < height; i++) {
            vfloat sums[PANEL_STRIPS];
            UNROLL for (int j = 0; j < PANEL_STRIPS; j++) sums[j] = totals[i][j] + bias_of(place, j, PANEL_STRIPS);
            store_results(place, top + i, 1, PANEL_STRIPS, sums);
        }
        return;
    }
    for (word left = 0; left < place->columns; left += LANES) {
        struct strip narrow = *place;
        narrow.c += left;
        narrow.columns = min_word(LANES, place->columns - left);
        if (narrow.bias) narrow.bias += left;
        if (narrow.addend) narrow.addend += left;
        for (word i = 0; i < height; i++) {
            vfloat sums = totals[i][left / LANES] + bias_of(&narrow, 0, 1);
            store_results(&narrow, top + i, 1, 1, &sums);
        }
    }
}

void finish_portion(const struct portion *portion) {
    const struct product *product = &portion->product;
    const word left = portion->strips.begin * LANES, columns = min_word(portion->strips.end * LANES, product->n) - left;
    finish_block(product->epilogue, product->c + left, product->c_pitch, product->m, columns, product->row, left);
}

void fetch_panel(const struct strip_product *args, struct span strips, struct span chunks, word part, word count) {
    const word length = (chunks.end - chunks.begin) * args->form.bits * BYTE_LANES, step = divide_up(length, count);
    const word begin = part * step, end = min_word(begin + step, length);
    for (word strip = strips.begin; strip < strips.end; strip++) {
        const char *codes = (const char *)codes_at(args, strip, chunks.begin);
        for (word at = begin; at < end; at += CACHE_LINE) __builtin_prefetch(codes + at, 0, 2);
    }
}
