#include "tape.h"

#include <stdlib.h>

// False if the result is undefined or too large.
static bool evaluate(enum tape_operation operation, int64_t left, int64_t right, int64_t *result) {
    switch (operation) {
    case TAPE_ADD: return !__builtin_add_overflow(left, right, result);
    case TAPE_MUL: return !__builtin_mul_overflow(left, right, result);
    case TAPE_DIVIDE:
        if (right == 0 || left == INT64_MIN) return false;
        *result = left / right - (left % right != 0 && (left < 0) != (right < 0));
        return true;
    case TAPE_MIN: *result = left < right ? left : right; return true;
    case TAPE_MAX: *result = left > right ? left : right; return true;
    case TAPE_EQUAL: *result = left == right; return true;
    case TAPE_LESS: *result = left < right; return true;
    case TAPE_AT_MOST: *result = left <= right; return true;
    case TAPE_OPERATIONS: break;
    }
    return false;
}

static bool fill_words(const struct program *program, const int64_t *sizes, int64_t *slots, word *words) {
    int64_t *next = slots;
    for (word i = 0; i < program->size_count; i++) *next++ = sizes[i];
    for (word i = 0; i < program->number_count; i++) *next++ = program->numbers[i];
    for (word i = 0; i < program->tape_length; i++) {
        const struct tape_instruction *one = &program->tape[i];
        if (!evaluate((enum tape_operation)one->operation, slots[one->left], slots[one->right], next++)) return false;
    }
    for (word i = 0; i < program->guard_count; i++)
        if (slots[program->guards[i].slot] != program->guards[i].outcome) return false;
    for (word i = 0; i < program->patch_count; i++) {
        const int64_t value = slots[program->patches[i].slot];
        if ((words[program->patches[i].position] = (word)value) != value) return false;
    }
    return true;
}

enum bind_status run_tape(const struct program *program, const int64_t *sizes, word *words) {
    const word count = program->size_count + program->number_count + program->tape_length;
    int64_t *slots = malloc((size_t)(count + 1) * sizeof *slots);
    if (!slots) return OUT_OF_MEMORY;
    const bool is_in_range = fill_words(program, sizes, slots, words);
    free(slots);
    return is_in_range ? BOUND : OUT_OF_RANGE;
}
