#include "arena.h"

#include <string.h>

// With more buffers alive than this, neighbours are tracked as one extent, so that the time stays linear.
enum { MOST_EXTENTS = 2048 };

static void forget_before(struct arena *arena, word step) {
    word kept = 0;
    for (word i = 0; i < arena->count; i++)
        if (arena->extents[i].last >= step) arena->extents[kept++] = arena->extents[i];
    arena->count = kept;
}

// Each takes the lowest gap that fits, which also keeps the part of the arena in use small and in cache.
int64_t arena_place(struct arena *arena, int64_t bytes, word first, word last) {
    forget_before(arena, first);
    struct extent *next = arena->extents, *const end = next + arena->count;
    int64_t offset = 0;
    bytes = aligned(bytes);
    for (; next < end && next->start - offset < bytes; next++) offset = next->end;
    if (next > arena->extents && arena->count >= MOST_EXTENTS) {
        next[-1].end = offset + bytes;
        if (next[-1].last < last) next[-1].last = last;
    } else {
        memmove(next + 1, next, (size_t)(end - next) * sizeof *next);
        *next = (struct extent){offset, offset + bytes, last};
        arena->count++;
    }
    if (arena->bytes < offset + bytes) arena->bytes = offset + bytes;
    return offset;
}

void arena_keep(struct arena *arena, int64_t offset, word last) {
    struct extent *extent = arena->extents;
    while (extent->end <= offset) extent++;
    if (extent->last < last) extent->last = last;
}
