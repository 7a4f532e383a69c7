// Fits a program to given sizes: it runs the tape, lets each kernel schedule its step, and lays out the arena.
#include <stdlib.h>
#include <string.h>

#include "../interface/program.h"
#include "arena.h"
#include "tape.h"

// A buffer's place, and the steps that name it.
struct life {
    int64_t offset;
    bool is_placed;
    word last, last_uses;
};

struct binder {
    const struct program *program;
    const struct sharing *sharing;
    struct binding *binding;
    const struct buffer *buffers;
    struct life *lives;
    word longest_step, most_scratch;
};

// The number of the buffer that a link names. It is negative for another base.
static word buffer_of(const struct program *program, const struct link *link) {
    return link->base - program->address_count - program->array_count;
}

static bool is_fixed(const struct binder *binder, const struct link *link) {
    const word buffer = buffer_of(binder->program, link);
    return buffer < 0 ? link->base < binder->program->address_count : binder->buffers[buffer].is_table;
}

static bool make_tables(struct binder *binder) {
    int64_t bytes = 0;
    for (word i = 0; i < binder->program->buffer_count; i++) {
        if (!binder->buffers[i].is_table) continue;
        binder->lives[i].offset = bytes;
        bytes += aligned(binder->buffers[i].bytes);
    }
    binder->binding->bytes += (word)bytes;
    return !bytes || ((word)bytes == bytes && (binder->binding->tables = malloc((size_t)bytes)));
}

// Points the steps at what no run changes: kernels, constants and tables.
static void link_fixed(const struct binder *binder) {
    const struct program *program = binder->program;
    for (const struct link *link = program->links; link < program->links + program->link_count; link++) {
        if (!is_fixed(binder, link)) continue;
        const word buffer = buffer_of(program, link);
        const word tables = (word)binder->binding->tables;
        binder->binding->words[link->position] +=
            buffer < 0 ? program->addresses[link->base] : tables + (word)binder->lives[buffer].offset;
    }
}

// Keeps the links of the latest bound step that each run has to fill, and notes the buffers that they name.
static void keep_links(struct binder *binder, const struct link *link, const struct link *end, struct link *kept) {
    struct binding *binding = binder->binding;
    const word number = binding->step_count - 1;
    struct bound_step *step = &binding->steps[number];
    for (; link < end; link++) {
        if (is_fixed(binder, link) || binding->words[link->position] == UNUSED_POINTER) continue;
        kept[step->link_count++] = *link;
        const word buffer = buffer_of(binder->program, link);
        if (buffer < 0) continue;
        struct life *life = &binder->lives[buffer];
        life->last_uses = life->last == number ? life->last_uses + 1 : 1;
        life->last = number;
    }
}

static void schedule_steps(struct binder *binder) {
    const struct program *program = binder->program;
    struct binding *binding = binder->binding;
    const struct link *link = program->links, *const last_link = link + program->link_count;
    struct link *kept = binding->links;
    for (word number = 0, end = 0; number < program->step_count;) {
        const word start = end, first = number;
        struct step *step = (struct step *)(binding->words + start);
        struct schedule schedule;
        step->kernel->schedule(step + 1, binder->sharing, &schedule);
        for (; number <= first + schedule.followers; number++) end += ((struct step *)(binding->words + end))->length;
        const struct link *const first_link = link;
        while (link < last_link && link->position < end) link++;
        if (!schedule.tasks) continue;

        struct bound_step *bound = &binding->steps[binding->step_count++];
        *bound = (struct bound_step){first, schedule.followers, start, end - start, schedule.tasks, schedule.rounds, 0};
        keep_links(binder, first_link, link, kept);
        kept += bound->link_count;
        if (binder->longest_step < bound->length) binder->longest_step = bound->length;
        if (binder->most_scratch < schedule.scratch) binder->most_scratch = schedule.scratch;
    }
}

static void place_buffer(struct binder *binder, struct arena *arena, word buffer, word step) {
    struct life *life = &binder->lives[buffer];
    const word heir_of = binder->buffers[buffer].heir_of;
    const struct life *earlier = heir_of < 0 ? NULL : &binder->lives[heir_of];
    if (earlier && earlier->is_placed && earlier->last == step && earlier->last_uses == 1) {
        life->offset = earlier->offset;
        arena_keep(arena, life->offset, life->last);
    } else {
        life->offset = arena_place(arena, binder->buffers[buffer].bytes, step, life->last);
    }
    life->is_placed = true;
}

// Places the buffers, and then each step's copy and each thread's scratch memory.
static bool lay_out(struct binder *binder, struct arena *arena) {
    struct binding *binding = binder->binding;
    struct link *link = binding->links;
    for (word step = 0; step < binding->step_count; step++) {
        for (word i = 0; i < binding->steps[step].link_count; i++, link++) {
            const word buffer = buffer_of(binder->program, link);
            link->base = buffer < 0 ? 1 + link->base - binder->program->address_count : 0;
            if (buffer < 0) continue;
            if (!binder->lives[buffer].is_placed) place_buffer(binder, arena, buffer, step);
            binding->words[link->position] += (word)binder->lives[buffer].offset;
        }
    }
    const int64_t scratch_offset = arena->bytes + aligned(binder->longest_step * (word)sizeof(word));
    const int64_t scratch_stride = aligned(binder->most_scratch);
    const int64_t bytes = scratch_offset + scratch_stride * binder->sharing->threads;
    binding->arguments_offset = (word)arena->bytes;
    binding->scratch_offset = (word)scratch_offset;
    binding->scratch_stride = (word)scratch_stride;
    binding->arena_bytes = (word)bytes;
    return binding->arena_bytes == bytes;
}

static struct binding *new_binding(const struct program *program) {
    const size_t steps = (size_t)program->step_count * sizeof(struct bound_step);
    const size_t words = (size_t)program->word_count * sizeof(word);
    const size_t bytes = sizeof(struct binding) + steps + words + (size_t)program->link_count * sizeof(struct link);
    struct binding *binding = malloc(bytes);
    if (!binding) return NULL;
    *binding = (struct binding){.bytes = (word)bytes, .steps = (struct bound_step *)(binding + 1)};
    binding->words = memcpy(binding->steps + program->step_count, program->words, words);
    binding->links = (struct link *)(binding->words + program->word_count);
    return binding;
}

static enum bind_status complete(struct binding *binding, const struct program *program,
                                 const struct sharing *sharing) {
    const size_t buffers = (size_t)program->buffer_count;
    struct binder binder = {
        .program = program,
        .sharing = sharing,
        .binding = binding,
        .buffers = (const struct buffer *)(binding->words + program->word_count) - buffers,
        .lives = calloc(buffers + 1, sizeof(struct life)),
    };
    struct arena arena = {.extents = malloc((buffers + 1) * sizeof(struct extent))};
    bool fits = binder.lives && arena.extents && make_tables(&binder);
    if (fits) {
        link_fixed(&binder);
        schedule_steps(&binder);
        fits = lay_out(&binder, &arena);
    }
    free(binder.lives);
    free(arena.extents);
    return fits ? BOUND : OUT_OF_MEMORY;
}

int ferrule_bind(const struct program *program, const int64_t *sizes, const struct sharing *sharing,
                 struct binding **result) {
    struct binding *binding = new_binding(program);
    if (!binding) return OUT_OF_MEMORY;
    enum bind_status status = run_tape(program, sizes, binding->words);
    if (status == BOUND) status = complete(binding, program, sharing);
    if (status == BOUND) *result = binding;
    else ferrule_unbind(binding);
    return status;
}

void ferrule_unbind(struct binding *binding) {
    free(binding->tables);
    free(binding);
}
