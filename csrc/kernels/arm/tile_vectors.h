// Some `struct scaling`s, in the order in which tiles load them.
#pragma once

#include "../integer/layer.h"
#include "jobs.h"

struct tile_vectors {
    vint starts[MOST_VECTORS], zeros[MOST_VECTORS];
    vfloat scales[MOST_VECTORS], biases[MOST_VECTORS];
};

INLINE void take_vectors(struct tile_vectors *to, const struct scaling *scalings, word count) {
    for (word v = 0; v < count; v++) {
        to->starts[v] = scalings[v].start, to->zeros[v] = scalings[v].weight_zero;
        to->scales[v] = scalings[v].scale, to->biases[v] = scalings[v].bias;
    }
}

INLINE void aim_at_vectors(struct tile_job *job, struct tile_vectors *vectors) {
    job->starts = vectors->starts, job->zeros = vectors->zeros;
    job->scales = vectors->scales, job->biases = vectors->biases;
}
