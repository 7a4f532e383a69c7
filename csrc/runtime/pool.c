// Each thread starts with an equal, contiguous share of a step's tasks, so that what it wrote in one step is in its own
// cache for the next. A thread that runs out steals from the far end of another's share. Nobody waits for a thread that
// has claimed nothing, so a worker that is asleep, descheduled or could not be started costs only its help.
//
// On unequal cores, a slow one leaves a step's last tasks to the fast ones, which would otherwise wait for it.
//
// Each run posts its jobs on a board of its own, so none waits for another. For each run beyond the first, one worker
// stands aside, which keeps the number of busy threads at the pool's size.
#include "pool.h"

#include <stdatomic.h>
#include <string.h>

#include "system.h"

#define OWN_LINE _Alignas(64)

enum { YIELD_AFTER = 50000 };  // In nanoseconds.
enum { MOST_BOARDS = 8 };      // Further runs get no help until a board is free.
enum { MOST_CORES = 64 };      // Those with higher numbers have no known speed.

struct share {
    OWN_LINE _Atomic uint64_t tasks;  // The next in the low half, the end in the high half.
    atomic_int speed;                 // Of the core on which its thread last worked.
};

struct board {
    OWN_LINE struct job job;
    _Atomic word tasks;  // The job's, for threads that have claimed none.
    OWN_LINE _Atomic word unfinished;
};

struct worker {
    struct thread thread;  // First, so that it leads to its worker.
    struct pool *pool;
};

struct pool {
    int threads;
    int64_t spin_duration;   // In nanoseconds.
    struct worker *workers;  // By thread. The callers are thread 0.
    int speeds[MOST_CORES];  // By core, if they differ.
    bool is_uneven;
    struct pool *next;       // Among all that are open.
    mutex mutex;
    condition new_job, vacancy;
    int started;  // Workers 1 to `started` exist.
    atomic_bool has_started, closing;
    OWN_LINE atomic_uint epoch;  // Changes when there is a new job.
    OWN_LINE atomic_int runs;
    atomic_uint taken;                    // A bit for each board.
    OWN_LINE atomic_int sleepers, aside;  // The workers that wait for a new job, and for a vacancy.
    struct board boards[MOST_BOARDS];
    struct share shares[];  // [board][thread]
};

static inline void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
    __asm__ volatile("yield");
#endif
}

static void run_task(const struct job *job, word index, int thread, bool follows) {
    struct task task = {
        .index = job->round * job->tasks + index,
        .count = job->rounds * job->tasks,
        .scratch = job->scratch + thread * job->scratch_stride,
        .step = job->number,
        .fault = job->fault,
        .follows = follows,
        .in_order = core_is_in_order(),
    };
    job->kernel(job->arguments, &task);
}

static struct share *shares_of(struct pool *pool, const struct board *board) {
    return pool->shares + (board - pool->boards) * pool->threads;
}

// The index of a task taken from a share, or -1.
static word claim(struct share *share, bool from_front) {
    uint64_t tasks = atomic_load_explicit(&share->tasks, memory_order_relaxed);
    for (;;) {
        uint32_t next = (uint32_t)tasks, end = (uint32_t)(tasks >> 32);
        if (next >= end) return -1;
        uint64_t rest = from_front ? tasks + 1 : tasks - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&share->tasks, &tasks, rest)) return from_front ? next : end - 1;
    }
}

static bool has_place(struct pool *pool, int thread) {
    return thread == 0 || thread + atomic_load_explicit(&pool->runs, memory_order_relaxed) <= pool->threads;
}

// Tells the other threads, too. It is 0 where all cores are equal.
static int own_speed(struct pool *pool, struct share *own) {
    if (!pool->is_uneven) return 0;
    const int core = core_number(), speed = core >= 0 && core < MOST_CORES ? pool->speeds[core] : 0;
    atomic_store_explicit(&own->speed, speed, memory_order_relaxed);
    return speed;
}

// Whether faster threads would do all that is left in the time that one task takes at this speed.
static bool would_hold_up(struct pool *pool, struct board *board, int speed) {
    struct share *shares = shares_of(pool, board);
    int64_t left = 0, faster = 0;
    for (int thread = 0; thread < pool->threads; thread++) {
        const uint64_t tasks = atomic_load_explicit(&shares[thread].tasks, memory_order_relaxed);
        const int other = atomic_load_explicit(&shares[thread].speed, memory_order_relaxed);
        left += (int64_t)(tasks >> 32) - (uint32_t)tasks;
        if (3 * other <= 4 * speed || !has_place(pool, thread)) continue;
        faster += other;
        left++;  // The one that it is at.
    }
    const word all = atomic_load_explicit(&board->tasks, memory_order_relaxed);
    return (left < all ? left : all) * speed < faster;
}

// A caller takes any task, since nobody else is sure to.
static bool may_claim(struct pool *pool, struct board *board, int thread, int speed) {
    return has_place(pool, thread) && (thread == 0 || !speed || !would_hold_up(pool, board, speed));
}

// Each look at another's share is a miss in the cache. A worker does its own share of a new job first.
static bool may_find_more(struct pool *pool, struct board *board, int thread, unsigned epoch) {
    if (thread == 0) return atomic_load_explicit(&board->unfinished, memory_order_relaxed) != 0;
    return atomic_load_explicit(&pool->epoch, memory_order_relaxed) == epoch;
}

// The job is read only after a claim: it cannot change while a claimed task is unfinished.
static void work(struct pool *pool, struct board *board, int thread) {
    struct share *shares = shares_of(pool, board);
    const int speed = own_speed(pool, &shares[thread]);
    const unsigned epoch = atomic_load_explicit(&pool->epoch, memory_order_relaxed);
    for (int distance = 0; distance < pool->threads; distance++) {
        if (distance && !may_find_more(pool, board, thread, epoch)) return;
        struct share *share = &shares[(thread + distance) % pool->threads];
        word done = 0, previous = -2;  // No index follows -2.
        for (word index; may_claim(pool, board, thread, speed); previous = index) {
            if ((index = claim(share, distance == 0)) < 0) break;
            run_task(&board->job, index, thread, index == previous + 1);
            done++;
        }
        if (done) atomic_fetch_sub(&board->unfinished, done);
    }
}

// Workers begin at different boards, so that runs get equal help.
static void help(struct pool *pool, int thread) {
    struct board *boards[MOST_BOARDS];
    int count = 0;
    for (unsigned taken = atomic_load(&pool->taken); taken; taken &= taken - 1)
        boards[count++] = &pool->boards[__builtin_ctz(taken)];
    for (int i = 0; i < count; i++) work(pool, boards[(thread + i) % count], thread);
}

static void await_vacancy(struct pool *pool, int thread) {
    mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->aside, 1);
    while (!has_place(pool, thread) && !atomic_load(&pool->closing)) condition_wait(&pool->vacancy, &pool->mutex);
    atomic_fetch_sub(&pool->aside, 1);
    mutex_unlock(&pool->mutex);
}

static void await_job(struct pool *pool, int thread, unsigned seen) {
    for (int64_t start = nanoseconds(), waited = 0; waited < pool->spin_duration; waited = nanoseconds() - start) {
        if (!has_place(pool, thread)) return;
        // With more threads than cores, the one that has work may need this core.
        if (waited > YIELD_AFTER) thread_yield();
        for (int spin = 0; spin < 64; spin++) {
            if (atomic_load_explicit(&pool->epoch, memory_order_acquire) != seen) return;
            relax();
        }
    }
    mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->epoch) == seen) condition_wait(&pool->new_job, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    mutex_unlock(&pool->mutex);
}

static void serve(struct thread *self) {
    struct worker *worker = (struct worker *)self;
    struct pool *pool = worker->pool;
    const int thread = (int)(worker - pool->workers);
    for (;;) {
        unsigned seen = atomic_load(&pool->epoch);
        if (atomic_load(&pool->closing)) return;
        help(pool, thread);
        if (has_place(pool, thread)) await_job(pool, thread, seen);
        else await_vacancy(pool, thread);
    }
}

// A worker that has decided to wait holds the mutex until it does, so after this it cannot miss the call.
static void wake(struct pool *pool, condition *event) {
    mutex_lock(&pool->mutex);
    mutex_unlock(&pool->mutex);
    condition_wake_all(event);
}

static void announce(struct pool *pool) {
    atomic_fetch_add(&pool->epoch, 1);
    if (atomic_load(&pool->sleepers)) wake(pool, &pool->new_job);
    const int aside = atomic_load(&pool->aside);
    if (aside && aside >= atomic_load(&pool->runs)) wake(pool, &pool->vacancy);
}

static void start_workers(struct pool *pool) {
    if (atomic_exchange(&pool->has_started, true)) return;
    while (pool->started + 1 < pool->threads) {
        struct worker *worker = &pool->workers[pool->started + 1];
        *worker = (struct worker){.thread.run = serve, .pool = pool};
        if (!thread_start(&worker->thread)) break;
        pool->started++;
    }
}

static struct board *take_board(struct pool *pool) {
    unsigned taken = atomic_load(&pool->taken);
    for (int free; (free = __builtin_ctz(~taken)) < MOST_BOARDS;)
        if (atomic_compare_exchange_weak(&pool->taken, &taken, taken | 1u << free)) return &pool->boards[free];
    return NULL;
}

struct visit pool_enter(struct pool *pool) {
    atomic_fetch_add(&pool->runs, 1);
    return (struct visit){pool, NULL};
}

void pool_leave(struct visit *visit) {
    struct pool *pool = visit->pool;
    if (visit->board) atomic_fetch_and(&pool->taken, ~(1u << (visit->board - pool->boards)));
    atomic_fetch_sub(&pool->runs, 1);
}

static void share_out(struct pool *pool, struct board *board, const struct job *job, word first_task) {
    const uint64_t start = (uint64_t)first_task, tasks = (uint64_t)job->tasks - start;
    const uint64_t threads = (uint64_t)pool->threads;
    if (!atomic_load_explicit(&pool->has_started, memory_order_relaxed)) start_workers(pool);
    board->job = *job;
    atomic_store_explicit(&board->tasks, (word)tasks, memory_order_relaxed);
    atomic_store_explicit(&board->unfinished, (word)tasks, memory_order_relaxed);
    struct share *shares = shares_of(pool, board);
    for (uint64_t thread = 0; thread < threads; thread++) {
        uint64_t first = start + (tasks * thread + threads - 1) / threads;
        uint64_t end = start + (tasks * (thread + 1) + threads - 1) / threads;
        atomic_store_explicit(&shares[thread].tasks, end << 32 | first, memory_order_release);
    }
    announce(pool);
    work(pool, board, 0);
    // The last task may be on a thread that is waiting for this very core.
    for (unsigned spin = 1; atomic_load_explicit(&board->unfinished, memory_order_acquire); spin++) {
        if (spin % 1024 == 0) thread_yield();
        relax();
    }
}

void pool_run(struct visit *visit, const struct job *job) {
    struct pool *pool = visit->pool;
    for (word index = 0; index < job->tasks; index++) {
        if (index + 1 < job->tasks && has_place(pool, 1)) {
            if (!visit->board) visit->board = take_board(pool);
            if (visit->board) return share_out(pool, visit->board, job, index);
        }
        run_task(job, index, 0, index > 0);
    }
}

static mutex pools_mutex = UNLOCKED_MUTEX;
static struct pool *pools;

static void lock_pools(void) { mutex_lock(&pools_mutex); }
static void unlock_pools(void) { mutex_unlock(&pools_mutex); }

// Leaves a pool with no workers, no runs and no tasks.
static void clear(struct pool *pool) {
    mutex_open(&pool->mutex);
    condition_open(&pool->new_job);
    condition_open(&pool->vacancy);
    pool->started = 0;
    atomic_store(&pool->has_started, false);
    atomic_store(&pool->runs, 0);
    atomic_store(&pool->taken, 0);
    atomic_store(&pool->sleepers, 0);
    atomic_store(&pool->aside, 0);
    for (int i = 0; i < MOST_BOARDS * pool->threads; i++) atomic_store(&pool->shares[i].tasks, 0);
}

// A forked child inherits the pools in the middle of whatever other threads were doing, and none of those threads.
static void clear_pools(void) {
    for (struct pool *pool = pools; pool; pool = pool->next) clear(pool);
    unlock_pools();
}

__attribute__((constructor)) static void survive_forks(void) { watch_forks(lock_pools, unlock_pools, clear_pools); }

struct pool *ferrule_pool_open(int threads, int spin_microseconds) {
    const size_t shares = MOST_BOARDS * (size_t)threads;
    const size_t size = sizeof(struct pool) + shares * sizeof(struct share) + (size_t)threads * sizeof(struct worker);
    void *memory = allocate_aligned(_Alignof(struct pool), size);
    if (!memory) return NULL;
    struct pool *pool = memset(memory, 0, size);
    pool->threads = threads;
    pool->spin_duration = (int64_t)spin_microseconds * 1000;
    pool->workers = (struct worker *)(pool->shares + shares);
    clear(pool);
    lock_pools();
    pool->next = pools;
    pools = pool;
    unlock_pools();
    return pool;
}

void ferrule_pool_weigh(struct pool *pool, const int *speeds, int count) {
    for (int core = 0; core < count && core < MOST_CORES; core++) pool->speeds[core] = speeds[core];
    pool->is_uneven = true;
}

void ferrule_pool_close(struct pool *pool) {
    lock_pools();
    struct pool **place = &pools;
    while (*place != pool) place = &(*place)->next;
    *place = pool->next;
    unlock_pools();

    atomic_store(&pool->closing, true);
    announce(pool);
    wake(pool, &pool->vacancy);
    for (int thread = 1; thread <= pool->started; thread++) thread_join(&pool->workers[thread].thread);
    condition_close(&pool->new_job);
    condition_close(&pool->vacancy);
    mutex_close(&pool->mutex);
    free_aligned(pool);
}
