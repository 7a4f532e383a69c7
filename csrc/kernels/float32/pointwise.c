#include "interleave.h"
#include "pointwise.h"

#include "../math.h"

enum { TOGETHER = 4 };

struct operand {
    const float *data;
    word row_stride, column_stride;
};

INLINE vfloat evaluate(enum operation operation, vfloat x, vfloat other, vfloat first, vfloat second) {
    const vfloat zero = splat(0), one = splat(1);
    switch (operation) {
    case OP_LOAD: return other;
    case OP_ADD: return x + other;
    case OP_SUB: return x - other;
    case OP_SUB_FROM: return other - x;
    case OP_MUL: return x * other;
    case OP_DIV: return x / other;
    case OP_DIV_INTO: return other / x;
    case OP_MAX: return maximum(x, other);
    case OP_MIN: return minimum(x, other);
    case OP_PRELU: return choose(x < 0, x * other, x);
    case OP_NEG: return -x;
    case OP_ABS: return vabs(x);
    case OP_SQRT: return vsqrt(x);
    case OP_EXP: return vexp(x);
    case OP_ERF: return verf(x);
    case OP_TANH: return vtanh(x);
    case OP_CLIP: return clamp(x, first, second);
    case OP_LEAKY_RELU: return choose(x < 0, x * first, x);
    case OP_SIGMOID: return vsigmoid(x);
    case OP_SILU: return x / one_plus_decay(x);
    case OP_HARD_SIGMOID: return clamp(multiply_add(x, first, second), zero, one);
    case OP_HARD_SWISH: return x * clamp(multiply_add(x, splat(1.0f / 6), splat(0.5f)), zero, one);
    case OP_GELU: return vgelu(x);
    case OP_GELU_TANH: return x / one_plus_decay(x * multiply_add(x * x, splat(0.0713548163f), splat(1.59576912f)));
    case OP_ELU: {
        // Near zero, e^x - 1 would lose its digits.
        vfloat series = x * POLYNOMIAL(x, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1);
        return choose(x < 0, first * choose(x > -0.25f, series, vexp(x) - 1), x);
    }
    case OP_SOFTPLUS: return at_least(x, zero) + vlog1p_bounded(vexp_bounded(-vabs(x)));
    }
    __builtin_unreachable();
}

// Long formulas wait for their own results, unless several are under way: along a row, and at its end down the rows.
INLINE void sweep_alone(enum operation operation, const struct instruction *instruction, struct operand from,
                        struct block block) {
    const vfloat first = splat(word_float(instruction->parameters[0])),
                 second = splat(word_float(instruction->parameters[1]));
    const word whole = block.columns - block.columns % (TOGETHER * LANES);
    vfloat values[TOGETHER];
    for (word row = 0; row < block.rows && whole; row++) {
        const float *x = from.data + row * from.row_stride;
        float *y = block.data + row * block.pitch;
        for (word i = 0; i < whole; i += TOGETHER * LANES) {
            UNROLL for (int j = 0; j < TOGETHER; j++)
                values[j] = evaluate(operation, load(x + i + j * LANES), first, first, second);
            UNROLL for (int j = 0; j < TOGETHER; j++) store(y + i + j * LANES, values[j]);
        }
    }
    for (word top = 0; top < block.rows && whole < block.columns; top += TOGETHER) {
        word rows[TOGETHER];  // The last stands in for those that are missing.
        UNROLL for (int j = 0; j < TOGETHER; j++) rows[j] = min_word(top + j, block.rows - 1);
        for (word i = whole, left; (left = block.columns - i) > 0; i += LANES) {
            UNROLL for (int j = 0; j < TOGETHER; j++)
                values[j] = load_upto(from.data + rows[j] * from.row_stride + i, left);
            UNROLL for (int j = 0; j < TOGETHER; j++) values[j] = evaluate(operation, values[j], first, first, second);
            UNROLL for (int j = 0; j < TOGETHER; j++)
                store_upto(block.data + rows[j] * block.pitch + i, values[j], left);
        }
    }
}

INLINE void sweep_with(enum operation operation, struct operand from, struct operand other, struct block block) {
    const vfloat none = splat(0);
    for (word row = 0; row < block.rows; row++) {
        const float *x = from.data + row * from.row_stride, *z = other.data + row * other.row_stride;
        float *y = block.data + row * block.pitch;
        vfloat repeated = splat(*z);
        word i = 0;
        if (other.column_stride) {
            for (; i + LANES <= block.columns; i += LANES)
                store(y + i, evaluate(operation, load(x + i), load(z + i), none, none));
            if (i < block.columns) repeated = load_part(z + i, block.columns - i);
        } else {
            for (; i + LANES <= block.columns; i += LANES)
                store(y + i, evaluate(operation, load(x + i), repeated, none, none));
        }
        const word left = block.columns - i;
        if (left) store_part(y + i, evaluate(operation, load_part(x + i, left), repeated, none, none), left);
    }
}

INLINE void sweep(enum operation operation, const struct instruction *instruction, struct operand from,
                  struct operand other, const struct block *given) {
    const bool binary = operation <= OP_PRELU;
    struct block block = *given;
    // Rows that follow one another everywhere are one long row.
    if (block.pitch == block.columns && from.row_stride == block.columns &&
        (!binary || other.row_stride == block.columns * other.column_stride)) {
        block.columns *= block.rows;
        block.rows = 1;
    }
    if (binary) sweep_with(operation, from, other, block);
    else sweep_alone(operation, instruction, from, block);
}

static struct operand operand_at(const struct instruction *instruction, const struct block *block) {
    if (!instruction->operand) return (struct operand){0};
    word offset = block->outer[0] * instruction->outer_strides[0] + block->outer[1] * instruction->outer_strides[1] +
                  block->row * instruction->row_stride + block->column * instruction->column_stride;
    return (struct operand){instruction->operand + offset, instruction->row_stride, instruction->column_stride};
}

void apply_instructions(const struct instruction *instructions, word count, const struct block *block) {
    const struct operand result = {block->data, block->pitch, 1};
    struct operand from = result;
    for (const struct instruction *next = instructions; next < instructions + count; next++) {
        struct operand other = operand_at(next, block);
        if (next->operation == OP_LOAD && other.column_stride && count > 1) {
            from = other;  // The next instruction reads it where it is.
            continue;
        }
        switch ((enum operation)next->operation) {
#define CASE(operation) case operation: sweep(operation, next, from, other, block); break;
            CASE(OP_LOAD) CASE(OP_ADD) CASE(OP_SUB) CASE(OP_SUB_FROM) CASE(OP_MUL) CASE(OP_DIV) CASE(OP_DIV_INTO)
            CASE(OP_MAX) CASE(OP_MIN) CASE(OP_PRELU) CASE(OP_NEG) CASE(OP_ABS) CASE(OP_SQRT) CASE(OP_EXP) CASE(OP_ERF)
            CASE(OP_TANH) CASE(OP_CLIP) CASE(OP_LEAKY_RELU) CASE(OP_SIGMOID) CASE(OP_SILU) CASE(OP_HARD_SIGMOID)
            CASE(OP_HARD_SWISH) CASE(OP_GELU) CASE(OP_GELU_TANH) CASE(OP_ELU) CASE(OP_SOFTPLUS)
        }
        from = result;
    }
}

enum { BLOCK_FLOATS = 1024 };

static struct schedule schedule_pointwise(struct pointwise *args, const struct sharing *sharing) {
    const word size = args->outer[0] * args->outer[1] * args->rows * args->columns;
    return in_tasks(sharing, divide_up(size, BLOCK_FLOATS), BLOCK_FLOATS * args->count / 8);
}

KERNEL(pointwise, struct pointwise, schedule_pointwise) {
    word columns = min_word(args->columns, BLOCK_FLOATS), rows = BLOCK_FLOATS / columns;
    word across = divide_up(args->columns, columns), down = divide_up(args->rows, rows);
    struct span part = share(task, args->outer[0] * args->outer[1] * down * across);
    for (word i = part.begin; i < part.end; i++) {
        word plane = i / (across * down), row = i / across % down * rows, column = i % across * columns;
        struct block block = {
            .data = args->y + (plane * args->rows + row) * args->pitch + column,
            .pitch = args->pitch,
            .rows = min_word(rows, args->rows - row),
            .columns = min_word(columns, args->columns - column),
            .outer = {plane / args->outer[1], plane % args->outer[1]},
            .row = row,
            .column = column,
        };
        apply_instructions(args->instructions, args->count, &block);
    }
}
