// Reads pictures between their pixels.
#include <math.h>

#include "../vector.h"

// The two pixels on either side of a position, each moved into the picture, and their weights.
struct neighbours {
    word places[2];
    float weights[2];
};

INLINE struct neighbours neighbours_of(float position, word size, bool repeats_border) {
    const float low = floorf(position), fraction = position - low, last = (float)(size - 1);
    struct neighbours found = {{0, 0}, {1 - fraction, fraction}};
    UNROLL for (int i = 0; i < 2; i++) {
        const float wanted = low + (float)i, raised = wanted > 0 ? wanted : 0, inside = raised < last ? raised : last;
        found.places[i] = min_word((word)inside, size - 1);
        found.weights[i] *= (float)(repeats_border | (inside == wanted));
    }
    return found;
}

static struct schedule schedule_bilinear(struct bilinear *args, const struct sharing *sharing) {
    return in_rounds(sharing, args->pictures * args->points, 32 + args->channels);
}

KERNEL(bilinear, struct bilinear, schedule_bilinear) {
    const struct span part = share(task, args->pictures * args->points);
    const word channels = args->channels, pitch = args->width * channels;
    const float *picture = args->source + part.begin / args->points * args->height * pitch;
    for (word item = part.begin, point = part.begin % args->points; item < part.end; item++) {
        const struct neighbours down = neighbours_of(args->rows[item], args->height, args->repeats_border);
        const struct neighbours across = neighbours_of(args->columns[item], args->width, args->repeats_border);
        const float *pixels[4];
        float weights[4], *to = args->target + item * channels;
        UNROLL for (int i = 0; i < 4; i++) {
            pixels[i] = picture + down.places[i / 2] * pitch + across.places[i % 2] * channels;
            weights[i] = down.weights[i / 2] * across.weights[i % 2];
        }
        word c = 0;
        for (; c + LANES <= channels; c += LANES) {
            vfloat sum = load(pixels[0] + c) * weights[0];
            UNROLL for (int i = 1; i < 4; i++) sum += load(pixels[i] + c) * weights[i];
            store(to + c, sum);
        }
        for (; c < channels; c++) {
            float sum = pixels[0][c] * weights[0];
            UNROLL for (int i = 1; i < 4; i++) sum += pixels[i][c] * weights[i];
            to[c] = sum;
        }
        if (++point == args->points) point = 0, picture += args->height * pitch;
    }
}
