// What the runtime and the kernels share. Private: backends written in C use ferrule.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

// A program is an array of pointer-sized words, which Python fills.
typedef intptr_t word;

// The first index that a run found out of range. `step` is -1 while there is none.
struct fault {
    int64_t step, index, size;
};

// One of the `count` pieces of a step. Pieces run in any order, on any thread.
struct task {
    word index, count;
    void *scratch;  // This thread's own memory, aligned to 64 bytes, as large as the step asked for.
    word step;
    struct fault *fault;
    bool follows;  // Whether this thread has just run piece `index - 1`, so that `scratch` is as that left it.
};

typedef void kernel_function(const void *arguments, const struct task *task);

struct step {
    kernel_function *kernel;
    word tasks, rounds;  // Each round has this many tasks, and a run may pause between two rounds.
    word length;         // In words, this header included.
    word arguments[];
};
