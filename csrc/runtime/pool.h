// The thread pool: it runs one step at a time, and the calling thread works too.
#pragma once

#include "../step.h"

struct pool;

// One round of one step of a run. Thread `t` owns the bytes from `scratch + t * scratch_stride`.
struct job {
    const struct step *step;
    word number, round;
    char *scratch;
    word scratch_stride;
    struct fault *fault;
};

void pool_run(struct pool *pool, const struct job *job);

int64_t nanoseconds(void);
