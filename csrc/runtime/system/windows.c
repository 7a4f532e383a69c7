// Windows, with MinGW's headers or Microsoft's.
#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <windows.h>

#include "../system.h"

_Static_assert(sizeof(mutex) == sizeof(SRWLOCK) && sizeof(condition) == sizeof(CONDITION_VARIABLE), "see system.h");

void mutex_open(mutex *lock) { InitializeSRWLock((SRWLOCK *)lock); }
void mutex_close(__attribute__((unused)) mutex *lock) {}
void mutex_lock(mutex *lock) { AcquireSRWLockExclusive((SRWLOCK *)lock); }
void mutex_unlock(mutex *lock) { ReleaseSRWLockExclusive((SRWLOCK *)lock); }

void condition_open(condition *event) { InitializeConditionVariable((CONDITION_VARIABLE *)event); }
void condition_close(__attribute__((unused)) condition *event) {}
void condition_wake_all(condition *event) { WakeAllConditionVariable((CONDITION_VARIABLE *)event); }

void condition_wait(condition *event, mutex *lock) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)event, (SRWLOCK *)lock, INFINITE, 0);
}

static DWORD WINAPI enter_thread(void *argument) {
    struct thread *thread = argument;
    thread->run(thread);
    return 0;
}

bool thread_start(struct thread *thread) {
    thread->handle =
        CreateThread(NULL, LEAST_STACK_BYTES, enter_thread, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle != NULL;
}

void thread_join(struct thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

void thread_yield(void) { SwitchToThread(); }

void watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
}

int64_t nanoseconds(void) {
    LARGE_INTEGER ticks, each_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&each_second);
    const int64_t seconds = ticks.QuadPart / each_second.QuadPart, rest = ticks.QuadPart % each_second.QuadPart;
    return seconds * 1000000000 + rest * 1000000000 / each_second.QuadPart;
}

void *allocate_aligned(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }
void free_aligned(void *memory) { _aligned_free(memory); }

// A Windows that saves AMX's registers does so for any thread that uses them.
bool system_has(enum system_feature feature) { return feature == AMX_PERMISSION; }

int64_t system_cache_bytes(void) { return 0; }

int core_number(void) { return (int)GetCurrentProcessorNumber(); }
#endif
