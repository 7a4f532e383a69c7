// All that the runtime asks of the operating system. Each file in system/ answers for one, and is empty for the others.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32)
// Each is one pointer, so windows.h and its macros stay out of the other files.
typedef void *mutex, *condition, *thread_handle;
#define UNLOCKED_MUTEX NULL
#else
#include <pthread.h>
typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
typedef pthread_t thread_handle;
#define UNLOCKED_MUTEX PTHREAD_MUTEX_INITIALIZER
#endif

void mutex_open(mutex *lock);
void mutex_close(mutex *lock);
void mutex_lock(mutex *lock);
void mutex_unlock(mutex *lock);

void condition_open(condition *event);
void condition_close(condition *event);
void condition_wait(condition *event, mutex *lock);
void condition_wake_all(condition *event);

// musl would give a thread 128 kB, and macOS 512.
enum { LEAST_STACK_BYTES = 2 << 20 };

struct thread {
    void (*run)(struct thread *self);
    thread_handle handle;
};

// False if the system has no more threads. The new one takes no signals, which are for Python's threads.
bool thread_start(struct thread *thread);
void thread_join(struct thread *thread);
void thread_yield(void);

// Where there is a fork, the first is called before it, and the others after it.
void watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

// From a clock that never goes back.
int64_t nanoseconds(void);

// NULL when there is no memory.
void *allocate_aligned(size_t alignment, size_t bytes);
void free_aligned(void *memory);

// What no instruction can find out.
enum system_feature {
    AVX512_ON_DEMAND,  // The system starts to save these registers when a thread first uses them.
    AMX_PERMISSION,    // Asking for it gets it.
    ARM_NEON,
    ARM_HALVES,
    ARM_DOT_PRODUCT,
    ARM_INTEGER_MATRICES,
    ARM_BFLOAT_MATRICES,
};

bool system_has(enum system_feature feature);

// A fast core's share of its second-level cache, or 0 where the system does not say.
int64_t system_cache_bytes(void);

// Of the core that the calling thread is on. The system may move a thread at any time, so only speed may depend on
// these. The number is -1 where the system does not say.
int core_number(void);
#if defined(__aarch64__) && defined(__linux__)
bool core_is_in_order(void);
#else
static inline bool core_is_in_order(void) { return false; }
#endif
