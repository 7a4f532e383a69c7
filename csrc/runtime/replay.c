// Runs a program: the one call that Python makes for each run of a model.
#include "pool.h"

// An argument that points into memory which may move between runs: the arena, an input or an output.
struct link {
    word position;  // Of the argument, in words from the first step.
    word base;
    word offset;
};

// The steps follow this header, and the links follow the steps.
struct program {
    word steps, step_words, links;
    word scratch_offset, scratch_stride;  // In the arena, which is base 0.
    word words[];
};

// Gives 0, or 1 after filling `fault`. `times` is NULL, or receives each step's nanoseconds.
EXPORT int ferrule_replay(struct pool *pool, struct program *program, char **bases, struct fault *fault, int64_t *times) {
    const struct link *links = (const struct link *)(program->words + program->step_words);
    for (word i = 0; i < program->links; i++)
        program->words[links[i].position] = (word)((uintptr_t)bases[links[i].base] + (uintptr_t)links[i].offset);

    struct job job = {.scratch = bases[0] + program->scratch_offset, .scratch_stride = program->scratch_stride, .fault = fault};
    const word *next = program->words;
    fault->step = -1;
    for (; job.number < program->steps; job.number++, next += job.step->length) {
        job.step = (const struct step *)next;
        int64_t start = times ? nanoseconds() : 0;
        pool_run(pool, &job);
        if (times) times[job.number] = nanoseconds() - start;
        if (fault->step >= 0) return 1;
    }
    return 0;
}
