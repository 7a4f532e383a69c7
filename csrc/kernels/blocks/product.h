// A product with weights in blocks, for one way to multiply bytes. It chooses its method by the rows that it has.
#pragma once

#include "few_rows.h"
#include "many_rows.h"

enum method { BY_ROWS, BY_BYTE_PANELS, BY_FLOAT_PANELS };
enum { MOST_ROUNDED_FEW_ROWS = 3 };

static enum method method_of(const struct strip_product *args) {
    if (args->digits == 1) return args->m <= MOST_ROUNDED_FEW_ROWS ? BY_ROWS : BY_BYTE_PANELS;
    return HAS_FAST_BYTES && args->digits && args->m <= MOST_ROWS_IN_DIGITS ? BY_ROWS : BY_FLOAT_PANELS;
}

static word strips_together(enum method method) {
    return method == BY_ROWS ? 1 : method == BY_BYTE_PANELS ? PANEL_STRIPS : FLOAT_PANEL_STRIPS;
}

static struct schedule schedule_product(struct strip_product *args, const struct sharing *sharing) {
    const enum method method = method_of(args);
    struct schedule schedule =
        method == BY_ROWS ? in_strips(args, sharing) : in_panels(args, sharing, strips_together(method));
    if (method == BY_ROWS) schedule.scratch = few_rows_scratch(&args->form);
    if (method == BY_BYTE_PANELS) schedule.scratch = sizeof(struct byte_panel);
    if (args->digits != 1) schedule.scratch = max_word(schedule.scratch, float_panel_scratch());
    return schedule;
}

// Digits cannot hold an infinity, and would make NaN of every result that it reaches.
static bool are_digits_finite(const struct strip_product *args) {
    const word count = args->m * divide_up(args->form.k, CHUNK);
    bool is_finite = true;
    for (word i = 0; i < count; i++) is_finite &= args->rounded[i * DIGITS].scale >= 0;
    return is_finite;
}

static void run_product(const struct strip_product *args, const struct task *task) {
    enum method method = method_of(args);
    const struct portion portion = portion_of(args, task, strips_together(method));
    if (method == BY_ROWS && args->digits > 1 && !are_digits_finite(args)) method = BY_FLOAT_PANELS;
    const float_mode mode = flush_subnormals(true);
    if (method == BY_ROWS) multiply_few_rows(args, &portion, task->scratch);
    else if (method == BY_BYTE_PANELS) multiply_many_rows(args, &portion, task->scratch);
    else multiply_as_floats(args, &portion, task->scratch);
    restore_mode(mode);
    finish_portion(&portion);
}
