// How a kernel is written. Everything under kernels/ is compiled once for each instruction set, into a library each.
//
//     static struct schedule schedule_negate(struct negate *args, const struct sharing *sharing) {
//         return in_tasks(sharing, args->size, 1);
//     }
//     KERNEL(negate, struct negate, schedule_negate) { struct span part = share(task, args->size); ... }
//
// The struct is declared in ../interface, and `draft.step("negate", x=x, y=y, size=x.size)` fills it. The schedule runs
// once for each set of sizes. It says how the work is cut up and how much scratch memory that needs.
#pragma once

#include <string.h>

#include "../interface/caches.h"
#include "../interface/float32.h"
#include "../interface/integer.h"

#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
// Given a count, clang unrolls by that many before inlining has shown the loop's length.
#define UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

// The size of one core's second-level cache.
extern word cache_bytes;

#if defined(__aarch64__)
// That of the task that this thread is running.
extern _Thread_local bool core_in_order;
INLINE void note_core(const struct task *task) { core_in_order = task->in_order; }
#else
INLINE void note_core(__attribute__((unused)) const struct task *task) {}
#endif

// As in `struct machine`.
INLINE word winograd_room(void) { return cache_bytes * 5 / 8; }

void register_kernel(struct kernel *kernel);

#define REGISTER(name, ...)                                          \
    __attribute__((constructor)) static void name##_register(void) { \
        static struct kernel kernel = {#name, __VA_ARGS__, NULL};    \
        register_kernel(&kernel);                                    \
    }

#define KERNEL(name, type, schedule_of)                                                                 \
    static void name##_body(const type *args, const struct task *task);                                 \
    static void name##_run(const void *args, const struct task *task) {                                 \
        note_core(task);                                                                                \
        name##_body(args, task);                                                                        \
    }                                                                                                   \
    static void name##_schedule(void *args, const struct sharing *sharing, struct schedule *schedule) { \
        *schedule = schedule_of((type *)args, sharing);                                                 \
    }                                                                                                   \
    REGISTER(name, #type, name##_run, name##_schedule)                                                  \
    static void name##_body(const type *args, const struct task *task)

// A step that fills a table when the sizes become known, and is no part of a run.
#define TABLE(name, type)                                                                               \
    static void name##_fill(const type *args);                                                          \
    static void name##_schedule(void *args, const struct sharing *sharing, struct schedule *schedule) { \
        (void)sharing;                                                                                  \
        name##_fill(args);                                                                              \
        *schedule = (struct schedule){0};                                                               \
    }                                                                                                   \
    REGISTER(name, #type, NULL, name##_schedule)                                                        \
    static void name##_fill(const type *args)

INLINE word min_word(word a, word b) { return a < b ? a : b; }
INLINE word max_word(word a, word b) { return a > b ? a : b; }
INLINE word divide_up(word a, word b) { return (a + b - 1) / b; }
INLINE word round_up(word a, word b) { return divide_up(a, b) * b; }

struct span {
    word begin, end;
};

// Part `index` of `total` items cut into `count` nearly equal parts.
INLINE struct span part_of(word total, word index, word count) {
    return (struct span){(word)((int64_t)total * index / count), (word)((int64_t)total * (index + 1) / count)};
}

// This task's part of `total` items.
INLINE struct span share(const struct task *task, word total) { return part_of(total, task->index, task->count); }

// More tasks than threads let a thread that is late or slow be helped.
enum { TASKS_PER_THREAD = 4 };

// An amount of work may not fit a word.
INLINE word at_most_word(int64_t amount, word most) { return amount < most ? (word)amount : most; }

// How many tasks suit `items` independent pieces of about `cost` element operations each.
word tasks_for(const struct sharing *sharing, word items, int64_t cost);

// Into how many rounds to cut a step of `work` vector operations, so that Ctrl-C can come between them.
word rounds_for(const struct sharing *sharing, int64_t work, word most);

// Into how many tasks to cut each thread's share of `work` multiply-adds, so that a slow thread can be helped.
word pieces_for(const struct sharing *sharing, int64_t work, word most);

// The schedule of a step whose tasks share out such items, and of one that may also be long.
struct schedule in_tasks(const struct sharing *sharing, word items, int64_t cost);
struct schedule in_rounds(const struct sharing *sharing, word items, int64_t cost);

// The float whose bits Python's `float_word` put in a word.
INLINE float word_float(word bits) {
    uint32_t low = (uint32_t)bits;
    float value;
    memcpy(&value, &low, sizeof value);
    return value;
}

INLINE word float_word(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// Reports an index that does not fit an axis of `size`. The run stops after this step and raises InputError.
INLINE void out_of_range(const struct task *task, int64_t index, int64_t size) {
    int64_t none = -1;
    if (__atomic_compare_exchange_n(&task->fault->step, &none, task->step, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
        task->fault->index = index;
        task->fault->size = size;
    }
}
