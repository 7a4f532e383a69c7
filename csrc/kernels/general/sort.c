// The first k values along an axis. Values become unsigned keys of the same order, so one sort serves every dtype.
#include "copies.h"

INLINE uint64 key_of_float(double value) {
    if (value != value) return UINT64_MAX;
    uint64 bits;
    memcpy(&bits, &value, sizeof bits);
    return value < 0 ? ~bits : bits | 1ull << 63;  // -0 and 0 are a tie.
}

#define FLOAT_KEY(type) UNARY(sort_key_##type, type, uint64, key_of_float(a))
#define SIGNED_KEY(type) UNARY(sort_key_##type, type, uint64, (uint64)(int64)a ^ 1ull << 63)
#define UNSIGNED_KEY(type) UNARY(sort_key_##type, type, uint64, a)
EACH_FLOAT(FLOAT_KEY)
EACH_SIGNED(SIGNED_KEY)
EACH_UNSIGNED(UNSIGNED_KEY)

struct ranked {
    uint64 key;
    int64 index;
};

INLINE bool is_after(struct ranked a, struct ranked b) {
    return (a.key > b.key) | ((a.key == b.key) & (a.index > b.index));
}

// Puts `item` at `place` or below, in a heap that has the last in order on top.
static void sift_down(struct ranked *heap, word count, word place, struct ranked item) {
    for (word child; (child = 2 * place + 1) < count; place = child) {
        if (child + 1 < count) child += is_after(heap[child + 1], heap[child]);
        if (!is_after(heap[child], item)) break;
        heap[place] = heap[child];
    }
    heap[place] = item;
}

static void select_first(struct ranked *heap, word k, const uint64 *keys, word size, uint64 flip) {
    for (word i = k - 1; i >= 0; i--) sift_down(heap, k, i, (struct ranked){keys[i] ^ flip, i});
    for (word i = k; i < size; i++)
        if ((keys[i] ^ flip) < heap[0].key) sift_down(heap, k, 0, (struct ranked){keys[i] ^ flip, i});
    for (word count = k - 1; count > 0; count--) {
        struct ranked item = heap[count];
        heap[count] = heap[0];
        sift_down(heap, count, 0, item);
    }
}

static struct schedule schedule_sort(struct sort *args, const struct sharing *sharing) {
    struct schedule schedule = in_tasks(sharing, args->outer * args->inner, 2 * args->size + (int64_t)64 * args->k);
    // A heap of k, and one line's keys and values.
    schedule.scratch = args->k * (word)sizeof(struct ranked) + args->size * ((word)sizeof(uint64) + args->width);
    return schedule;
}

KERNEL(sort, struct sort, schedule_sort) {
    word size = args->size, inner = args->inner, width = args->width;
    struct ranked *heap = task->scratch;
    uint64 *keys = (uint64 *)(heap + args->k);
    char *values = (char *)(keys + size);
    struct span part = share(task, args->outer * inner);
    for (word line = part.begin; line < part.end; line++) {
        word slice = line / inner, column = line % inner;
        copy_run(values, width, args->source + (slice * size * inner + column) * width, inner * width, size, width);
        args->make_keys(size, keys, (const void *[]){values});
        select_first(heap, args->k, keys, size, args->is_descending ? UINT64_MAX : 0);
        for (word i = 0, at = slice * args->k * inner + column; i < args->k; i++, at += inner) {
            args->indices[at] = heap[i].index;
            copy_bytes(args->values + at * width, values + heap[i].index * width, width);
        }
    }
}
