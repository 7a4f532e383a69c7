// Runs a program: the one call that Python makes for each run of a model.
#include <string.h>

#include "pool.h"
#include "system.h"

// Python handles signals only between calls, so a long run pauses this often, in nanoseconds.
enum { PAUSE_AFTER = 100000000 };

// The binding is shared, so a run points a copy of each step at its own arena, inputs and outputs.
static const struct step *copy_step(const struct binding *binding, const struct bound_step *step,
                                    const struct link *links, char *const *bases) {
    word *words = (word *)(bases[0] + binding->arguments_offset);
    memcpy(words, binding->words + step->start, (size_t)step->length * sizeof(word));
    for (word i = 0; i < step->link_count; i++) words[links[i].position - step->start] += (word)bases[links[i].base];
    return (const struct step *)words;
}

static enum run_status run_steps(struct visit *visit, const struct binding *binding, char *const *bases, word done,
                                 struct fault *fault, int64_t *times) {
    struct job job = {
        .scratch = bases[0] + binding->scratch_offset, .scratch_stride = binding->scratch_stride, .fault = fault};
    const struct link *links = binding->links;
    int64_t start = nanoseconds(), before = start;
    for (word passed = 0; job.number < binding->step_count; job.number++) {
        const struct bound_step *step = &binding->steps[job.number];
        const struct step *copy = copy_step(binding, step, links, bases);
        links += step->link_count;
        job.kernel = copy->kernel->run;
        job.arguments = copy + 1;
        job.tasks = step->tasks;
        job.rounds = step->rounds;
        for (job.round = 0; job.round < job.rounds; job.round++, passed++) {
            if (passed < done) continue;
            if (before - start > PAUSE_AFTER) {
                fault->step = passed;
                return PAUSED;
            }
            pool_run(visit, &job);
            if (fault->step >= 0) return FAULTED;
            int64_t after = nanoseconds();
            if (times) times[job.number] += after - before;
            before = after;
        }
    }
    return FINISHED;
}

int ferrule_replay(struct pool *pool, const struct binding *binding, char *const *bases, word done, struct fault *fault,
                   int64_t *times) {
    fault->step = -1;
    struct visit visit = pool_enter(pool);
    const enum run_status status = run_steps(&visit, binding, bases, done, fault, times);
    pool_leave(&visit);
    return status;
}

void ferrule_call(struct pool *pool, const struct kernel *kernel, void *arguments, const struct sharing *sharing) {
    struct schedule schedule;
    kernel->schedule(arguments, sharing, &schedule);
    char no_scratch;
    struct job job = {kernel->run, arguments, schedule.tasks, schedule.rounds, .scratch = &no_scratch};
    struct visit visit = pool_enter(pool);
    for (; job.round < job.rounds; job.round++) pool_run(&visit, &job);
    pool_leave(&visit);
}
