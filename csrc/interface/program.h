// What Python, the runtime and the kernels share. Private: backends written in C use ferrule.h.
//
// cffi reads the files of this folder when the libraries are built, so they hold only structs, enums and functions.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A program is an array of pointer-sized words. A float is a word that holds its bits.
typedef intptr_t word;

// In bytes: of an arena, of each buffer in it, and of packed weights.
enum { ALIGNMENT = 64 };

// The first index that a run found out of range. `step` is -1 while there is none.
struct fault {
    int64_t step, index, size;
};

// One of the `count` pieces of a step. Pieces run in any order, on any thread.
struct task {
    word index, count;
    void *scratch;  // This thread's own memory, aligned to 64 bytes, as large as the step's schedule asked for.
    word step;
    struct fault *fault;
    bool follows;  // Whether this thread has just run piece `index - 1`, so that `scratch` is as that left it.
    bool in_order;  // Whether this thread's core runs instructions in order. It may choose a loop, but never a result.
};

// How finely work is cut up. Tests lower the last four, to reach with small tensors what large ones do.
struct sharing {
    word threads;       // More than the pool has, if its cores are unequal: a fast one then does the work of several.
    word task_work;     // Roughly how many simple element operations pay for a task, once every thread has one.
    word piece_work;    // The vector multiply-adds that are worth a task, once every thread has one.
    word round_work;    // The vector operations that a thread does in about a tenth of a second.
    word chains_freely;  // Whether layers are chained even where that does not pay.
};

// How a step runs, at given sizes.
struct schedule {
    word tasks;      // In each round. With none, the step is left out.
    word rounds;     // A run may pause between two rounds.
    word scratch;    // The bytes that each thread needs.
    word followers;  // How many of the steps after it this one does as well.
};

// What a schedule writes to a pointer that its step will not follow, so that no memory is set aside for it.
enum { UNUSED_POINTER = -1 };

// A row function has only a name and a `run`, of another type.
struct kernel {
    const char *name;
    const char *arguments;  // The type of its arguments, as C writes it.
    void (*run)(const void *arguments, const struct task *task);
    // Completes the arguments. Of their pointers, only those to constants and tables are in place.
    void (*schedule)(void *arguments, const struct sharing *sharing, struct schedule *schedule);
    struct kernel *next;
};

// The header of a step. Its arguments follow.
struct step {
    const struct kernel *kernel;
    word length;  // In words, this header included.
};

// Memory whose size may depend on the free sizes.
struct buffer {
    word bytes;
    word is_table;  // If so, a schedule fills it once. The others lie in the arena.
    word heir_of;   // A buffer whose memory it may take, if the step that writes it reads that last and once. Or -1.
};

// The word at `position` is an offset in bytes. Bases count the addresses, then a run's arrays, then the buffers.
struct link {
    word position, base;
};

// Division rounds down, and a comparison gives 0 or 1.
enum tape_operation {
    TAPE_ADD, TAPE_MUL, TAPE_DIVIDE, TAPE_MIN, TAPE_MAX, TAPE_EQUAL, TAPE_LESS, TAPE_AT_MOST, TAPE_OPERATIONS,
};

// The tape's slots are the free sizes, then its numbers, then the result of each instruction.
struct tape_instruction {
    word operation, left, right;
};

struct guard {
    word slot, outcome;
};

// The word at `position` is a slot's value.
struct patch {
    word position, slot;
};

// Steps for a range of sizes. Nothing writes to it, and only `addresses` belongs to one process.
struct program {
    const word *words;  // The steps, then the buffers.
    word word_count, step_count, buffer_count;
    const struct link *links;  // In the order of their positions.
    word link_count;
    const word *addresses;  // Of kernels, row functions and constants.
    word address_count;
    word array_count;  // A run's inputs and outputs.
    word size_count;
    const int64_t *numbers;
    word number_count;
    const struct tape_instruction *tape;
    word tape_length;
    const struct guard *guards;
    word guard_count;
    const struct patch *patches;
    word patch_count;
};

// A step that runs, with any that it does as well.
struct bound_step {
    word number, followers;
    word start, length;  // In words.
    word tasks, rounds;
    word link_count;
};

// A program at given sizes. Runs only read it.
struct binding {
    word bytes;  // Its own, with its tables.
    word arena_bytes;
    word arguments_offset, scratch_offset, scratch_stride;  // In the arena.
    struct bound_step *steps;
    word step_count;
    word *words;
    struct link *links;  // Base 0 is the arena, and the run's arrays follow.
    char *tables;
};

enum bind_status { BOUND, OUT_OF_RANGE, OUT_OF_MEMORY };
enum run_status { FINISHED, FAULTED, PAUSED };

struct pool;

// What a library of kernels is built for.
struct machine {
    word lanes;  // The floats in a vector.
    word registers;
    word cache_bytes;    // Of one core's second level.
    word winograd_room;  // How much of that a block of Winograd's tiles may fill, with any weights beside it.
    word integer_panel;  // The columns in a panel of integer weights.
};

#if defined(_WIN32)
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

// In every library: a checksum of the sources that it was built from.
EXPORT uint32_t ferrule_fingerprint(void);

// In each library of kernels. A kernel that its instruction set lacks is NULL.
EXPORT const struct kernel *ferrule_kernel(const char *name);
// Before any kernel is used, this takes what `ferrule_cache_bytes` gives.
EXPORT void ferrule_describe(word measured_cache_bytes, struct machine *machine);

// The rest is the runtime's.
EXPORT int ferrule_supports(const char *feature);
// Of one core's second level, or 0 where nothing says.
EXPORT word ferrule_cache_bytes(void);

// Gives NULL when there is no memory. Workers start with the first step that has work for them.
EXPORT struct pool *ferrule_pool_open(int threads, int spin_microseconds);
// Gives the speeds of unequal cores, by their numbers, before the first run. The pool keeps a copy.
EXPORT void ferrule_pool_weigh(struct pool *pool, const int *speeds, int count);
EXPORT void ferrule_pool_close(struct pool *pool);

// Gives a `bind_status`.
EXPORT int ferrule_bind(const struct program *program, const int64_t *sizes, const struct sharing *sharing,
                        struct binding **binding);
EXPORT void ferrule_unbind(struct binding *binding);

// Runs all but the first `done` rounds of the whole program, and gives a `run_status`. After a pause, `fault->step` is
// the next call's `done`. `times` is NULL, or each bound step's nanoseconds are added to it.
// Any number of threads may call this at once, each with an arena of its own.
EXPORT int ferrule_replay(struct pool *pool, const struct binding *binding, char *const *bases, word done,
                          struct fault *fault, int64_t *times);

// Runs one kernel that needs no scratch memory, on arguments that are complete.
EXPORT void ferrule_call(struct pool *pool, const struct kernel *kernel, void *arguments,
                         const struct sharing *sharing);
