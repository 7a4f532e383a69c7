// The fast Fourier transform, by Stockham's passes, which leave the points in order.
//
// Several frames are interleaved, so that even the first pass runs on whole vectors. A length with a large prime factor
// becomes a convolution of a length that has none (Bluestein's method).
#include <math.h>

#include "../vector.h"

enum { LARGEST_RADIX = 31, MOST_INTERLEAVED_POINTS = 1 << 18 };

struct planes {
    float *real, *imaginary;
};

struct pair {
    vfloat real, imaginary;
};

// For complex numbers as two floats each: the roots of unity of `points`, then what only a convolution needs.
struct tables {
    word points;
    float *roots, *chirp, *filter, *spare;
};

static word first_radix(word points) {
    if (points % 4 == 0) return 4;
    for (word radix = 2; radix <= LARGEST_RADIX; radix++)
        if (points % radix == 0) return radix;
    return 0;
}

static bool has_small_factors(word points, word largest) {
    for (word radix; points > 1; points /= radix)
        if (!(radix = first_radix(points)) || radix > largest) return false;
    return true;
}

// It is under three times the length, which FOURIER_TABLE_FLOATS allows for.
static word points_for(word length) {
    if (has_small_factors(length, LARGEST_RADIX)) return length;
    word points = 2 * length - 1;
    while (!has_small_factors(points, 5)) points++;
    return points;
}

static struct tables tables_in(const float *memory, word length, word points) {
    float *roots = (float *)memory, *chirp = roots + 2 * points, *filter = chirp + 2 * length;
    return (struct tables){points, roots, chirp, filter, filter + 2 * points};
}

INLINE struct pair get(struct planes from, word at, word left) {
    return (struct pair){load_upto(from.real + at, left), load_upto(from.imaginary + at, left)};
}

INLINE void put(struct planes to, word at, struct pair x, word left) {
    store_upto(to.real + at, x.real, left);
    store_upto(to.imaginary + at, x.imaginary, left);
}

INLINE struct pair plus(struct pair a, struct pair b) {
    return (struct pair){a.real + b.real, a.imaginary + b.imaginary};
}

INLINE struct pair minus(struct pair a, struct pair b) {
    return (struct pair){a.real - b.real, a.imaginary - b.imaginary};
}

INLINE struct pair scaled(struct pair a, float b) { return (struct pair){a.real * b, a.imaginary * b}; }
INLINE struct pair times_i(struct pair a) { return (struct pair){-a.imaginary, a.real}; }

INLINE struct pair times(struct pair a, float real, float imaginary) {
    return plus(scaled(a, real), scaled(times_i(a), imaginary));
}

// The transform of `radix` points. Its own roots of unity are `step` floats apart.
INLINE void butterfly(const struct pair *x, struct pair *y, word radix, const float *roots, word step) {
    if (radix == 2) {
        y[0] = plus(x[0], x[1]), y[1] = minus(x[0], x[1]);
    } else if (radix == 4) {
        const struct pair even = plus(x[0], x[2]), odd = plus(x[1], x[3]);
        const struct pair straight = minus(x[0], x[2]), turned = times_i(minus(x[1], x[3]));
        y[0] = plus(even, odd), y[1] = minus(straight, turned), y[2] = minus(even, odd), y[3] = plus(straight, turned);
    } else {
        y[0] = x[0];
        for (word j = 1; j <= radix / 2; j++) y[0] = plus(y[0], plus(x[j], x[radix - j]));
        for (word k = 1; k <= radix / 2; k++) {
            struct pair cosines = x[0], sines = {splat(0), splat(0)};
            for (word j = 1, turn = k; j <= radix / 2; j++, turn += turn + k < radix ? k : k - radix) {
                cosines = plus(cosines, scaled(plus(x[j], x[radix - j]), roots[turn * step]));
                sines = plus(sines, scaled(minus(x[j], x[radix - j]), roots[turn * step + 1]));
            }
            y[k] = plus(cosines, times_i(sines)), y[radix - k] = minus(cosines, times_i(sines));
        }
    }
}

// From [radix, groups, run] to [groups, radix, run]. `done` is the product of the radices so far.
INLINE void pass(struct planes from, struct planes to, const float *roots, word radix, word groups, word done,
                 word run) {
    struct pair x[LARGEST_RADIX], y[LARGEST_RADIX];
    for (word group = 0; group < groups; group++)
        for (word i = 0; i < run; i += LANES) {
            _Pragma("GCC unroll 5") for (word j = 0; j < radix; j++)
                x[j] = get(from, (j * groups + group) * run + i, run - i);
            butterfly(x, y, radix, roots, 2 * groups * done);
            put(to, group * radix * run + i, y[0], run - i);
            _Pragma("GCC unroll 5") for (word k = 1; k < radix; k++) {
                const float *root = roots + 2 * k * group * done;
                put(to, (group * radix + k) * run + i, times(y[k], root[0], root[1]), run - i);
            }
        }
}

// Transforms `*data`, which is [points, frames]. The result may be in the other memory, and then the two are swapped.
static void transform(struct planes *data, struct planes *spare, struct tables tables, word frames) {
    for (word done = 1, radix; done < tables.points; done *= radix) {
        radix = first_radix(tables.points / done);
        const word groups = tables.points / done / radix, run = done * frames;
        const struct planes from = *data, to = *spare;
        if (radix == 4) pass(from, to, tables.roots, 4, groups, done, run);
        else if (radix == 2) pass(from, to, tables.roots, 2, groups, done, run);
        else if (radix == 3) pass(from, to, tables.roots, 3, groups, done, run);
        else if (radix == 5) pass(from, to, tables.roots, 5, groups, done, run);
        else pass(from, to, tables.roots, radix, groups, done, run);
        *data = to, *spare = from;
    }
}

// With the parts swapped before and after, a transform is its own inverse but for a factor.
INLINE struct planes swapped(struct planes x) { return (struct planes){x.imaginary, x.real}; }

static void multiply(struct planes x, const float *factors, word count, word frames) {
    for (word point = 0; point < count; point++)
        for (word i = 0, at = point * frames; i < frames; i += LANES, at += LANES)
            put(x, at, times(get(x, at, frames - i), factors[2 * point], factors[2 * point + 1]), frames - i);
}

static void clear(struct planes x, word begin, word end) {
    memset(x.real + begin, 0, (size_t)(end - begin) * sizeof(float));
    memset(x.imaginary + begin, 0, (size_t)(end - begin) * sizeof(float));
}

static void convolve(struct planes *data, struct planes *spare, struct tables tables, word length, word frames) {
    multiply(*data, tables.chirp, length, frames);
    clear(*data, length * frames, tables.points * frames);
    transform(data, spare, tables, frames);
    multiply(*data, tables.filter, tables.points, frames);
    *data = swapped(*data);
    transform(data, spare, tables, frames);
    *data = swapped(*data);
    multiply(*data, tables.chirp, length, frames);
}

static void set_root(float *root, int64_t turn, int64_t whole) {
    const double angle = -2 * 3.14159265358979323846 * (double)turn / (double)whole;
    root[0] = (float)cos(angle), root[1] = (float)sin(angle);
}

TABLE(fourier_table, struct fourier_table) {
    const word length = args->length, points = points_for(length);
    const struct tables tables = tables_in(args->tables, length, points);
    for (word i = 0; 2 * i <= points; i++) {
        set_root(tables.roots + 2 * i, i, points);
        float *mirror = tables.roots + 2 * ((points - i) % points);
        mirror[0] = tables.roots[2 * i];
        mirror[1] = 2 * i % points ? -tables.roots[2 * i + 1] : 0;
    }
    if (points == length) return;
    struct planes data = {tables.spare, tables.spare + points}, spare = {tables.filter, tables.filter + points};
    clear(data, 0, points);
    for (word i = 0; i < length; i++) {
        set_root(tables.chirp + 2 * i, (int64_t)i * i % (2 * (int64_t)length), 2 * (int64_t)length);
        data.real[i] = data.real[(points - i) % points] = tables.chirp[2 * i] / (float)points;
        data.imaginary[i] = data.imaginary[(points - i) % points] = -tables.chirp[2 * i + 1] / (float)points;
    }
    transform(&data, &spare, tables, 1);
    memmove(tables.spare, data.real, 2 * (size_t)points * sizeof(float));
    for (word i = 0; i < points; i++)
        tables.filter[2 * i] = tables.spare[i], tables.filter[2 * i + 1] = tables.spare[points + i];
}

// Interleaves the frames from `first` on. A one-sided inverse counts twice each point whose mirror image is left out.
static void read_frames(const struct fourier *args, struct planes to, word first, word frames) {
    const word parts = args->parts, length = args->length;
    const bool is_half = args->is_inverse && args->is_onesided;
    const word taken = is_half ? length / 2 + 1 : length;
    const float *starts[LANES];
    for (word f = 0; f < frames; f++) {
        const word signal = (first + f) / args->frames, frame = (first + f) % args->frames;
        starts[f] = args->source + (signal * args->samples + frame * args->hop) * parts;
    }
    for (word i = 0; i < taken; i++) {
        const bool is_own_mirror = is_half && (i == 0 || 2 * i == length);
        const float weight = (args->window ? args->window[i] : 1) * (is_half && !is_own_mirror ? 2 : 1);
        for (word f = 0; f < frames; f++) {
            to.real[i * frames + f] = starts[f][i * parts] * weight;
            to.imaginary[i * frames + f] = parts == 2 && !is_own_mirror ? starts[f][2 * i + 1] * weight : 0;
        }
    }
    clear(to, taken * frames, length * frames);
}

static void write_frames(const struct fourier *args, struct planes from, word first, word frames) {
    const word parts = args->is_inverse && args->is_onesided ? 1 : 2;
    const word given = args->is_onesided && !args->is_inverse ? args->length / 2 + 1 : args->length;
    const float scale = args->is_inverse ? 1 / (float)args->length : 1;
    for (word f = 0; f < frames; f++) {
        float *to = args->target + (first + f) * given * parts;
        for (word i = 0; i < given; i++) {
            to[i * parts] = from.real[i * frames + f] * scale;
            if (parts == 2) to[2 * i + 1] = from.imaginary[i * frames + f] * scale;
        }
        // In the spectrum of a real signal these are real. Rounding would give them a phase of either sign.
        if (args->parts == 2 || parts == 1) continue;
        to[1] = 0;
        if (args->length % 2 == 0) to[args->length + 1] = 0;
    }
}

// Planes that are a power of two apart would compete for the same lines of the cache.
INLINE word plane_floats(const struct fourier *args) { return round_up(args->points * args->interleaved, 16) + 80; }

static struct schedule schedule_fourier(struct fourier *args, const struct sharing *sharing) {
    const word rows = args->signals * args->frames;
    args->points = points_for(args->length);
    args->interleaved = min_word(min_word(rows, LANES), divide_up(MOST_INTERLEAVED_POINTS, args->points));
    const int64_t cost = (int64_t)args->points * (64 + 8 * args->interleaved);
    struct schedule schedule = in_rounds(sharing, divide_up(rows, args->interleaved), cost);
    schedule.scratch = 4 * plane_floats(args) * (word)sizeof(float);
    return schedule;
}

KERNEL(fourier, struct fourier, schedule_fourier) {
    const word rows = args->signals * args->frames, plane = plane_floats(args);
    const struct tables tables = tables_in(args->tables, args->length, args->points);
    const struct span part = share(task, divide_up(rows, args->interleaved));
    float *memory = task->scratch;
    for (word group = part.begin; group < part.end; group++) {
        const word first = group * args->interleaved, frames = min_word(args->interleaved, rows - first);
        struct planes data = {memory, memory + plane}, spare = {memory + 2 * plane, memory + 3 * plane};
        read_frames(args, data, first, frames);
        if (args->is_inverse) data = swapped(data);
        if (args->points == args->length) transform(&data, &spare, tables, frames);
        else convolve(&data, &spare, tables, args->length, frames);
        write_frames(args, args->is_inverse ? swapped(data) : data, first, frames);
    }
}
