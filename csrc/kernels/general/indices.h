// Indices that a model computes, which no kernel may trust.
#pragma once

#include "types.h"

// Gives the index counted from the start, or -1 after reporting it.
INLINE word checked_index(const struct task *task, const void *indices, word is_wide, word position, word size) {
    int64 index = is_wide ? ((const int64 *)indices)[position] : ((const int32 *)indices)[position];
    if (index >= -size && index < size) return (word)(index < 0 ? index + size : index);
    out_of_range(task, index, size);
    return -1;
}
