// The thread pool. Any number of runs may share it, and each calling thread works on its own run.
#pragma once

#include "../interface/program.h"

// One round of one step of a run. Thread `t` owns the bytes from `scratch + t * scratch_stride`.
struct job {
    void (*kernel)(const void *arguments, const struct task *task);
    const void *arguments;
    word tasks, rounds;
    word number, round;
    char *scratch;
    word scratch_stride;
    struct fault *fault;
};

// One thread's stay in the pool.
struct visit {
    struct pool *pool;
    struct board *board;  // Where it posts jobs for the workers, or NULL while it has none.
};

struct visit pool_enter(struct pool *pool);
void pool_run(struct visit *visit, const struct job *job);
void pool_leave(struct visit *visit);
