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

enum status { FINISHED, FAULTED, PAUSED };

// Python handles signals only between calls, so a long run pauses this often, in nanoseconds.
enum { PAUSE_AFTER = 100000000 };

// Runs all but the first `done` rounds of the whole program. After a pause, `fault->step` is the next call's `done`.
// `times` is NULL, or each step's nanoseconds are added to it.
EXPORT int ferrule_replay(struct pool *pool, struct program *program, char **bases, word done, struct fault *fault,
                          int64_t *times) {
    const struct link *links = (const struct link *)(program->words + program->step_words);
    for (word i = 0; i < program->links; i++)
        program->words[links[i].position] = (word)((uintptr_t)bases[links[i].base] + (uintptr_t)links[i].offset);

    struct job job = {
        .scratch = bases[0] + program->scratch_offset, .scratch_stride = program->scratch_stride, .fault = fault};
    const word *next = program->words;
    fault->step = -1;
    int64_t start = nanoseconds(), before = start;
    for (word passed = 0; job.number < program->steps; job.number++) {
        job.step = (const struct step *)next;
        next += job.step->length;
        for (job.round = 0; job.round < job.step->rounds; job.round++, passed++) {
            if (passed < done) continue;
            if (before - start > PAUSE_AFTER) {
                fault->step = passed;
                return PAUSED;
            }
            pool_run(pool, &job);
            if (fault->step >= 0) return FAULTED;
            int64_t after = nanoseconds();
            if (times) times[job.number] += after - before;
            before = after;
        }
    }
    return FINISHED;
}
