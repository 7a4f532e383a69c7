// Each thread starts with an equal, contiguous share of a step's tasks, so that what it wrote in one step is in its own
// cache for the next. A thread that runs out steals from the far end of another's share. Nobody waits for a thread that
// has claimed nothing, so a worker that is asleep, descheduled or could not be started costs only its help.
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define OWN_LINE _Alignas(64)

enum { YIELD_AFTER = 50000 };  // In nanoseconds.

struct member {
    OWN_LINE _Atomic uint64_t share;  // The next task in the low half, the end in the high half.
    struct pool *pool;
    pthread_t thread;
};

struct pool {
    int threads;
    int started;            // Workers are members 1 to `started`.
    unsigned process;       // The value of `process` when they were started, or 0.
    int64_t spin_duration;  // In nanoseconds.
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    OWN_LINE atomic_uint epoch;  // Changes when there is a new job.
    atomic_bool closing;
    struct job job;
    OWN_LINE _Atomic word unfinished;
    OWN_LINE atomic_int sleepers;
    struct member members[];
};

// A forked child inherits a pool but not its threads. It tells by this number.
static unsigned process = 1;

static void count_fork(void) { process++; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
    __asm__ volatile("yield");
#endif
}

static void run_task(const struct job *job, word index, int thread, bool follows) {
    const struct step *step = job->step;
    struct task task = {
        .index = job->round * step->tasks + index,
        .count = step->rounds * step->tasks,
        .scratch = job->scratch + thread * job->scratch_stride,
        .step = job->number,
        .fault = job->fault,
        .follows = follows,
    };
    step->kernel(step->arguments, &task);
}

// The index of a task taken from a member's share, or -1.
static word claim(struct member *member, bool from_front) {
    uint64_t share = atomic_load_explicit(&member->share, memory_order_relaxed);
    for (;;) {
        uint32_t next = (uint32_t)share, end = (uint32_t)(share >> 32);
        if (next >= end) return -1;
        uint64_t rest = from_front ? share + 1 : share - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&member->share, &share, rest)) return from_front ? next : end - 1;
    }
}

// The job is read only after a claim: it cannot change while a claimed task is unfinished.
static void work(struct pool *pool, int thread) {
    word done = 0, previous = -2;  // No index follows -2.
    for (int distance = 0; distance < pool->threads; distance++) {
        struct member *owner = &pool->members[(thread + distance) % pool->threads];
        for (word index; (index = claim(owner, distance == 0)) >= 0; done++, previous = index)
            run_task(&pool->job, index, thread, index == previous + 1);
    }
    if (done) atomic_fetch_sub(&pool->unfinished, done);
}

static void await_job(struct pool *pool, unsigned seen) {
    for (int64_t start = nanoseconds(), waited = 0; waited < pool->spin_duration; waited = nanoseconds() - start) {
        // With more threads than cores, the one that has work may need this core.
        if (waited > YIELD_AFTER) sched_yield();
        for (int spin = 0; spin < 64; spin++) {
            if (atomic_load_explicit(&pool->epoch, memory_order_acquire) != seen) return;
            relax();
        }
    }
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->epoch) == seen) pthread_cond_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void *worker(void *argument) {
    struct member *member = argument;
    struct pool *pool = member->pool;
    for (;;) {
        unsigned seen = atomic_load(&pool->epoch);
        if (atomic_load(&pool->closing)) return NULL;
        work(pool, (int)(member - pool->members));
        await_job(pool, seen);
    }
}

static void announce(struct pool *pool) {
    atomic_fetch_add(&pool->epoch, 1);
    if (atomic_load(&pool->sleepers)) {
        // A worker that has seen the old epoch holds the mutex until it waits, so after this it cannot miss the call.
        pthread_mutex_lock(&pool->mutex);
        pthread_mutex_unlock(&pool->mutex);
        pthread_cond_broadcast(&pool->wake);
    }
}

static void start_workers(struct pool *pool) {
    pool->process = process;
    pool->started = 0;
    atomic_store(&pool->sleepers, 0);
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    // Signals are for Python's threads, and workers inherit this mask.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (pool->started + 1 < pool->threads) {
        struct member *member = &pool->members[pool->started + 1];
        member->pool = pool;
        if (pthread_create(&member->thread, NULL, worker, member)) break;
        pool->started++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void pool_run(struct pool *pool, const struct job *job) {
    uint64_t tasks = (uint64_t)job->step->tasks, threads = (uint64_t)pool->threads;
    if (tasks == 1 || threads == 1) {
        for (word index = 0; index < job->step->tasks; index++) run_task(job, index, 0, index > 0);
        return;
    }
    if (pool->process != process) start_workers(pool);
    pool->job = *job;
    atomic_store_explicit(&pool->unfinished, (word)tasks, memory_order_relaxed);
    for (uint64_t thread = 0; thread < threads; thread++) {
        uint64_t first = (tasks * thread + threads - 1) / threads;
        uint64_t end = (tasks * (thread + 1) + threads - 1) / threads;
        atomic_store_explicit(&pool->members[thread].share, end << 32 | first, memory_order_release);
    }
    announce(pool);
    work(pool, 0);
    // The last task may be on a thread that is waiting for this very core.
    for (unsigned spin = 1; atomic_load_explicit(&pool->unfinished, memory_order_acquire); spin++) {
        if (spin % 1024 == 0) sched_yield();
        relax();
    }
}

// Threads start with the first step that has work for them. Gives NULL when there is no memory.
EXPORT struct pool *ferrule_pool_open(int threads, int spin_microseconds) {
    size_t size = sizeof(struct pool) + (size_t)threads * sizeof(struct member);
    void *memory;
    if (posix_memalign(&memory, 64, size)) return NULL;
    struct pool *pool = memset(memory, 0, size);
    pool->threads = threads;
    pool->spin_duration = (int64_t)spin_microseconds * 1000;
    return pool;
}

EXPORT void ferrule_pool_close(struct pool *pool) {
    if (pool->process == process) {
        atomic_store(&pool->closing, true);
        announce(pool);
        for (int thread = 1; thread <= pool->started; thread++) pthread_join(pool->members[thread].thread, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->mutex);
    }
    free(pool);
}
