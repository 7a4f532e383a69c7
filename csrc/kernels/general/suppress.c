// Non-maximum suppression. Candidates come off a heap, so those after the last that is kept are never sorted.
#include "../vector.h"
#include "types.h"

struct candidate {
    float score;
    int32 box;
};

// What is known of a box. Those that are kept lie in a plane for each.
enum { TOP, LEFT, BOTTOM, RIGHT, AREA, MEASURES };

INLINE bool is_better(struct candidate a, struct candidate b) {
    return (a.score > b.score) | ((a.score == b.score) & (a.box < b.box));
}

static void sink(struct candidate *heap, word count, word place, struct candidate item) {
    for (word child; (child = 2 * place + 1) < count; place = child) {
        if (child + 1 < count) child += is_better(heap[child + 1], heap[child]);
        if (!is_better(heap[child], item)) break;
        heap[place] = heap[child];
    }
    heap[place] = item;
}

static void measure(const float *corners, float *box) {
    box[TOP] = SMALLER(corners[0], corners[2]), box[BOTTOM] = LARGER(corners[0], corners[2]);
    box[LEFT] = SMALLER(corners[1], corners[3]), box[RIGHT] = LARGER(corners[1], corners[3]);
    box[AREA] = (box[BOTTOM] - box[TOP]) * (box[RIGHT] - box[LEFT]);
}

static bool is_beaten(const float *box, const float *kept, word pitch, word count, float max_overlap) {
    for (word i = 0; i < count; i += LANES) {
        vfloat other[MEASURES];
        UNROLL for (int m = 0; m < MEASURES; m++) other[m] = load_upto(kept + m * pitch + i, count - i);
        const vfloat height = minimum(other[BOTTOM], splat(box[BOTTOM])) - maximum(other[TOP], splat(box[TOP]));
        const vfloat width = minimum(other[RIGHT], splat(box[RIGHT])) - maximum(other[LEFT], splat(box[LEFT]));
        // The outer bound changes nothing, but keeps the product from being fused with the subtraction.
        const vfloat shared = at_least(at_least(height, splat(0)) * at_least(width, splat(0)), splat(0));
        const vfloat joined = other[AREA] + box[AREA] - shared;
        const vfloat overlap = choose(joined > 0, shared / joined, splat(0));
        if (any_lane((overlap > max_overlap) & (lane_numbers() < (int32)min_word(count - i, LANES)))) return true;
    }
    return false;
}

static void suppress_class(const struct suppress *args, word line, void *scratch) {
    const float *scores = args->scores + line * args->count;
    const float *boxes = args->boxes + line / args->classes * args->count * 4;
    const float lowest = *args->min_score;
    struct candidate *heap = scratch;
    float *kept = (float *)(heap + args->count), box[MEASURES];
    int32 *chosen = args->chosen + line * args->most;
    word left = 0, found = 0;
    for (word i = 0; i < args->count; i++) {
        heap[left] = (struct candidate){scores[i], (int32)i};
        left += scores[i] > lowest;
    }
    for (word i = left / 2 - 1; i >= 0; i--) sink(heap, left, i, heap[i]);
    while (left > 0 && found < args->most) {
        const int32 best = heap[0].box;
        left--;
        sink(heap, left, 0, heap[left]);
        measure(boxes + 4 * (word)best, box);
        if (is_beaten(box, kept, args->most, found, *args->max_overlap)) continue;
        for (int m = 0; m < MEASURES; m++) kept[m * args->most + found] = box[m];
        chosen[found++] = best;
    }
    while (found < args->most) chosen[found++] = -1;
}

static struct schedule schedule_suppress(struct suppress *args, const struct sharing *sharing) {
    const int64_t cost = (int64_t)args->count * (4 + args->most / 64);
    struct schedule schedule = in_rounds(sharing, args->pictures * args->classes, cost);
    schedule.scratch = args->count * (word)sizeof(struct candidate) + MEASURES * args->most * (word)sizeof(float);
    return schedule;
}

KERNEL(suppress, struct suppress, schedule_suppress) {
    const struct span lines = share(task, args->pictures * args->classes);
    for (word line = lines.begin; line < lines.end; line++) suppress_class(args, line, task->scratch);
}
