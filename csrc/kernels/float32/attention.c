// Attention, a few queries of one head at a time: their scores never leave the cache.
#include "interleave.h"
#include "product.h"
#include "softmax.h"

enum { PANEL = (REGISTERS == 32 ? 4 : 2) * LANES, QUERY_BLOCK = 24 };

static void hide_unseen(float *restrict scores, word size, const uint8_t *restrict seen, word stride) {
    if (!stride && !*seen) memset(scores, 0, (size_t)size * sizeof(float));
    for (word i = 0; i < size * stride; i++) scores[i] = seen[i] ? scores[i] : 0;
}

// Gives the largest of the results. Scores are padded to whole vectors.
INLINE float scale_and_mask(float *scores, word size, float scale, const float *mask, word mask_stride) {
    const vfloat same = splat(mask ? *mask : 0);
    vfloat most = splat(-INFINITE);
    word i = 0;
    for (; i + LANES <= size; i += LANES) {
        vfloat score = multiply_add(load(scores + i), splat(scale), mask_stride ? load(mask + i) : same);
        store(scores + i, score);
        most = at_least(score, most);
    }
    if (i < size) {
        vfloat score = multiply_add(load(scores + i), splat(scale), mask_stride ? load_part(mask + i, size - i) : same);
        store(scores + i, score);
        most = at_least(choose(lane_numbers() < (int32_t)(size - i), score, most), most);
    }
    return largest_lane(most);
}

static struct schedule schedule_attention(struct attention *args, const struct sharing *sharing) {
    const word keys = args->keys, block = args->block = min_word(args->queries, QUERY_BLOCK);
    const word heads = args->batch * args->heads, blocks = heads * divide_up(args->queries, block);
    const int64_t cost = (int64_t)block * keys * (args->depth + args->value_depth) / 8;
    word tasks = tasks_for(sharing, blocks, cost);
    // A task packs each head that it touches.
    if (tasks > sharing->threads) tasks = heads % sharing->threads ? sharing->threads : heads;
    // The packed keys and values, then a block's scores and totals.
    const word packed = packed_floats(args->depth, keys) + packed_floats(keys, args->value_depth);
    return (struct schedule){
        .tasks = tasks,
        .rounds = rounds_for(sharing, blocks * cost, blocks / tasks),
        .scratch = (packed + block * round_up(keys, LANES) + block) * (word)sizeof(float),
    };
}

KERNEL(attention, struct attention, schedule_attention) {
    static const struct epilogue plain;
    const word keys = args->keys, depth = args->depth, value_depth = args->value_depth, pitch = round_up(keys, LANES);
    const struct span key_panels = {0, divide_up(keys, PANEL)}, value_panels = {0, divide_up(value_depth, PANEL)};
    float *packed_keys = task->scratch, *packed_values = packed_keys + packed_floats(depth, keys);
    float *scores = packed_values + packed_floats(keys, value_depth), *totals = scores + args->block * pitch;

    const word blocks = divide_up(args->queries, args->block);
    const struct span part = share(task, args->batch * args->heads * blocks);
    for (word i = part.begin, packed = -1; i < part.end; i++) {
        word image = i / blocks / args->heads, head = i / blocks % args->heads;
        word key_head = head / (args->heads / args->key_heads);
        word first_key = image * keys * args->key_heads + key_head;
        if (packed != first_key) {
            packed = first_key;
            pack_panels(packed_keys, args->k + first_key * depth, depth, keys, 1, args->key_heads * depth, PANEL,
                        key_panels);
            pack_panels(packed_values, args->v + first_key * value_depth, keys, value_depth,
                        args->key_heads * value_depth, 1, PANEL, value_panels);
        }
        struct span queries = part_of(args->queries, i % blocks, blocks);
        word first = (image * args->queries + queries.begin) * args->heads + head, count = queries.end - queries.begin;
        struct product scoring = {
            .a = args->q + first * depth,
            .a_pitch = args->heads * depth,
            .b = packed_keys,
            .c = scores,
            .c_pitch = pitch,
            .m = count,
            .n = pitch,
            .k = depth,
            .panel = PANEL,
            .epilogue = &plain,
        };
        multiply(&scoring, key_panels);

        // One loop for each stage lets the processor overlap the rows.
        const word *strides = args->mask_strides;
        for (word row = 0; row < count; row++) {
            const word start = image * strides[0] + head * strides[1] + (queries.begin + row) * strides[2];
            const float *mask = args->mask ? args->mask + start : NULL;
            if (args->seen) hide_unseen(scores + row * pitch, keys, args->seen + start, strides[3]);
            totals[row] = scale_and_mask(scores + row * pitch, keys, word_float(args->scale), mask, strides[3]);
        }
        for (word row = 0; row < count; row++)
            totals[row] = exponentiate(scores + row * pitch, scores + row * pitch, keys, totals[row], true);

        struct product mixing = {
            .a = scores,
            .a_pitch = pitch,
            .b = packed_values,
            .c = args->y + first * value_depth,
            .c_pitch = args->heads * value_depth,
            .m = count,
            .n = value_depth,
            .k = keys,
            .panel = PANEL,
            .epilogue = &plain,
        };
        multiply(&mixing, value_panels);
        for (word row = 0; row < count; row++) scale_row(mixing.c + row * mixing.c_pitch, value_depth, 1 / totals[row]);
    }
}
