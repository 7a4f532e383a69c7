// New entries for a cache: in place, or in a copy that may be longer.
#include "../kernel.h"

// A cache that keeps its length is expected to be written in place, which is seldom worth waking a thread for.
static struct schedule schedule_write(struct cache_write *args, const struct sharing *sharing) {
    const word written = args->held == args->capacity ? args->tokens : args->capacity;
    return in_tasks(sharing, args->batch * args->heads * written, 1 + args->depth / 4);
}

// Some slots of one head, which is counted through the batch.
static void write_slots(const struct cache_write *args, word head, word position, struct span slots) {
    const word depth = args->depth;
    const size_t entry_bytes = (size_t)depth * sizeof(float);
    float *target = args->target + head * args->capacity * depth;
    if (args->target != args->cache) {
        const word kept = max_word(slots.begin, min_word(slots.end, args->held));
        if (kept > slots.begin)
            memcpy(target + slots.begin * depth, args->cache + (head * args->held + slots.begin) * depth,
                   (size_t)(kept - slots.begin) * entry_bytes);
        memset(target + kept * depth, 0, (size_t)(slots.end - kept) * entry_bytes);
    }
    const float *x = args->x + (head / args->heads * args->tokens * args->heads + head % args->heads) * depth;
    for (word slot = max_word(slots.begin, position); slot < min_word(slots.end, position + args->tokens); slot++)
        memcpy(target + slot * depth, x + (slot - position) * args->heads * depth, entry_bytes);
}

KERNEL(cache_write, struct cache_write, schedule_write) {
    const word capacity = args->capacity;
    const struct span part = share(task, args->batch * args->heads * capacity);
    for (word head = part.begin / capacity; head * capacity < part.end; head++) {
        const word position = args->positions[head / args->heads], first = head * capacity;
        if (position < 0 || position > capacity - args->tokens) {
            out_of_range(task, position < 0 ? position : (int64_t)position + args->tokens - 1, capacity);
            return;
        }
        const struct span slots = {max_word(part.begin - first, 0), min_word(part.end - first, capacity)};
        write_slots(args, head, position, slots);
    }
}
