// Lays buffers out in one block of memory, so that those that are never alive together share it.
#pragma once

#include "../interface/program.h"

static inline int64_t aligned(int64_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

// Bytes that are in use until step `last` has run.
struct extent {
    int64_t start, end;
    word last;
};

struct arena {
    struct extent *extents;  // In order of address, with room for one for each buffer.
    word count;
    int64_t bytes;
};

// The offset for a buffer that lives from step `first` to step `last`. Buffers come in the order of `first`.
int64_t arena_place(struct arena *arena, int64_t bytes, word first, word last);

// Keeps the living buffer at `offset` until step `last`.
void arena_keep(struct arena *arena, int64_t offset, word last);
