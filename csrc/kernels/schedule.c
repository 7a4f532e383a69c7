// How work is shared between threads, where a kernel needs nothing special.
#include "kernel.h"

enum { MOST_PIECES = 8 };
// A step's tensors lie in the caches of all the threads that worked before it, and one thread alone would wait longer
// for them than it computes. So each thread gets a task at this fraction of the work that pays for further ones.
enum { FIRST_TASK_FRACTION = 16 };

word tasks_for(const struct sharing *sharing, word items, int64_t cost) {
    const word threads = sharing->threads;
    if (threads == 1) return 1;
    const word count = at_most_word(items * cost / sharing->task_work, min_word(items, threads * TASKS_PER_THREAD));
    if (count > threads) return count - count % threads;
    const word first_task_work = divide_up(sharing->task_work, FIRST_TASK_FRACTION);
    return max_word(1, at_most_word(items * cost / first_task_work, min_word(items, threads)));
}

word rounds_for(const struct sharing *sharing, int64_t work, word most) {
    return max_word(1, at_most_word(work / sharing->threads / sharing->round_work, most));
}

word pieces_for(const struct sharing *sharing, int64_t work, word most) {
    if (sharing->threads == 1) return 1;
    return max_word(1, at_most_word(work / sharing->threads / sharing->piece_work, min_word(most, MOST_PIECES)));
}

struct schedule in_tasks(const struct sharing *sharing, word items, int64_t cost) {
    return (struct schedule){.tasks = tasks_for(sharing, items, cost), .rounds = 1};
}

struct schedule in_rounds(const struct sharing *sharing, word items, int64_t cost) {
    const word tasks = tasks_for(sharing, items, cost);
    return (struct schedule){.tasks = tasks, .rounds = rounds_for(sharing, items * cost, items / tasks)};
}
