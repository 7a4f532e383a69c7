// What every system but Windows has in common.
#if !defined(_WIN32)
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "../system.h"

void mutex_open(mutex *lock) { pthread_mutex_init(lock, NULL); }
void mutex_close(mutex *lock) { pthread_mutex_destroy(lock); }
void mutex_lock(mutex *lock) { pthread_mutex_lock(lock); }
void mutex_unlock(mutex *lock) { pthread_mutex_unlock(lock); }

void condition_open(condition *event) { pthread_cond_init(event, NULL); }
void condition_close(condition *event) { pthread_cond_destroy(event); }
void condition_wait(condition *event, mutex *lock) { pthread_cond_wait(event, lock); }
void condition_wake_all(condition *event) { pthread_cond_broadcast(event); }

static void *enter_thread(void *argument) {
    struct thread *thread = argument;
    thread->run(thread);
    return NULL;
}

bool thread_start(struct thread *thread) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return false;
    size_t stack_bytes = 0;
    pthread_attr_getstacksize(&attributes, &stack_bytes);
    if (stack_bytes < LEAST_STACK_BYTES) pthread_attr_setstacksize(&attributes, LEAST_STACK_BYTES);
    // The thread inherits this mask.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool has_started = pthread_create(&thread->handle, &attributes, enter_thread, thread) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return has_started;
}

void thread_join(struct thread *thread) { pthread_join(thread->handle, NULL); }
void thread_yield(void) { sched_yield(); }

void watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}

int64_t nanoseconds(void) {
    struct timespec now;
#if defined(__APPLE__)
    clock_gettime(CLOCK_UPTIME_RAW, &now);  // Its CLOCK_MONOTONIC counts whole microseconds.
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void *allocate_aligned(size_t alignment, size_t bytes) {
    void *memory;
    return posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}

void free_aligned(void *memory) { free(memory); }

#if !defined(__linux__) && !defined(__APPLE__)
bool system_has(__attribute__((unused)) enum system_feature feature) { return false; }
int64_t system_cache_bytes(void) { return 0; }
int core_number(void) { return -1; }
#endif
#endif
