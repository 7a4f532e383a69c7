// The recurrence of an LSTM, a GRU or a plain tanh layer. Tasks share out the sequences of a batch.
#include "../math.h"

enum { ROWS = REGISTERS / 8 };  // Sequences that share one pass over the weights.

struct projection {
    const float *states, *weights;  // [rows, hidden] and [hidden, width]
    float *sums;                    // [rows, width]
    word hidden, width;
};

INLINE void project_tile(struct projection p, word column, word left, int rows, int vectors) {
    vfloat sums[ROWS][8];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    for (word k = 0; k < p.hidden; k++)
        UNROLL for (int v = 0; v < vectors; v++) {
            vfloat weight = load_upto(p.weights + k * p.width + column + v * LANES, left);
            UNROLL for (int r = 0; r < rows; r++)
                sums[r][v] = multiply_add(splat(p.states[r * p.hidden + k]), weight, sums[r][v]);
        }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            store_upto(p.sums + r * p.width + column + v * LANES, sums[r][v], left);
}

INLINE void project_rows(struct projection p, word column, word end, int rows, int vectors) {
    for (; column + vectors * LANES <= end; column += vectors * LANES) project_tile(p, column, LANES, rows, vectors);
    for (; column < end; column += LANES) project_tile(p, column, end - column, rows, 1);
}

// sums = states @ weights, for the columns from `begin` to `end`.
static void project(struct projection p, word rows, word begin, word end) {
    if (rows == ROWS) return project_rows(p, begin, end, ROWS, 4);
    for (word r = 0; r < rows; r++, p.states += p.hidden, p.sums += p.width) project_rows(p, begin, end, 1, 8);
}

// One sequence at one step.
struct moment {
    const float *gates, *sums, *previous;
    float *state;
    word hidden;
};

enum { INPUT, FORGET, CANDIDATE, OUTPUT };  // An LSTM's gates.
enum { UPDATE, RESET };                    // A GRU's, before its candidate.

INLINE vfloat gate(struct moment m, int which, word i) {
    word at = which * m.hidden + i;
    return load_upto(m.gates + at, m.hidden - i) + load_upto(m.sums + at, m.hidden - i);
}

static void advance_lstm(struct moment m, const float *old_memory, float *memory) {
    for (word i = 0; i < m.hidden; i += LANES) {
        word left = m.hidden - i;
        vfloat kept = vsigmoid(gate(m, FORGET, i)) * load_upto(old_memory + i, left);
        vfloat value = kept + vsigmoid(gate(m, INPUT, i)) * vtanh(gate(m, CANDIDATE, i));
        store_upto(memory + i, value, left);
        store_upto(m.state + i, vsigmoid(gate(m, OUTPUT, i)) * vtanh(value), left);
    }
}

// Leaves reset * previous in the state's place, until the state itself is known.
static void reset_gru(struct moment m) {
    for (word i = 0; i < m.hidden; i += LANES)
        store_upto(m.state + i, vsigmoid(gate(m, RESET, i)) * load_upto(m.previous + i, m.hidden - i), m.hidden - i);
}

static void advance_gru(struct moment m, const float *bias, bool resets_product) {
    for (word i = 0; i < m.hidden; i += LANES) {
        word left = m.hidden - i, at = 2 * m.hidden + i;
        vfloat recurrent = load_upto(m.sums + at, left) + load_upto(bias + i, left);
        vfloat update = vsigmoid(gate(m, UPDATE, i));
        if (resets_product) recurrent *= vsigmoid(gate(m, RESET, i));
        vfloat candidate = vtanh(load_upto(m.gates + at, left) + recurrent);
        store_upto(m.state + i, (1 - update) * candidate + update * load_upto(m.previous + i, left), left);
    }
}

static void advance_tanh(struct moment m) {
    for (word i = 0; i < m.hidden; i += LANES) store_upto(m.state + i, vtanh(gate(m, 0, i)), m.hidden - i);
}

static void run_sequences(const struct rnn *args, word first, word rows, float *sums) {
    word hidden = args->hidden, width = args->width;
    const float *previous = args->first_state + first * hidden;
    for (word step = 0; step < args->steps; step++) {
        word place = (args->is_reversed ? args->steps - 1 - step : step) * args->batch + first;
        float *states = args->states + place * hidden;
        struct moment moments[ROWS];
        for (word r = 0; r < rows; r++)
            moments[r] = (struct moment){args->gates + (place + r) * width, sums + r * width, previous + r * hidden,
                                         states + r * hidden, hidden};
        // A plain GRU's candidate is projected from the reset state, so it has to wait for the other two gates.
        word ready = args->cell == CELL_GRU ? 2 * hidden : width;
        project((struct projection){previous, args->weights, sums, hidden, width}, rows, 0, ready);
        if (args->cell == CELL_GRU) {
            for (word r = 0; r < rows; r++) reset_gru(moments[r]);
            project((struct projection){states, args->weights, sums, hidden, width}, rows, 2 * hidden, width);
        }
        for (word r = 0; r < rows; r++) {
            word at = (first + r) * hidden;
            if (args->cell == CELL_LSTM)
                advance_lstm(moments[r], (step ? args->memory : args->extra) + at, args->memory + at);
            else if (args->cell == CELL_TANH) advance_tanh(moments[r]);
            else advance_gru(moments[r], args->extra, args->cell == CELL_GRU_LINEAR_BEFORE_RESET);
        }
        previous = states;
    }
}

static struct schedule schedule_rnn(struct rnn *args, const struct sharing *sharing) {
    const int64_t cost = (int64_t)args->steps * args->hidden * args->width / 16;
    return (struct schedule){
        .tasks = min_word(tasks_for(sharing, args->batch, cost), sharing->threads),
        .rounds = 1,
        .scratch = ROWS * args->width * (word)sizeof(float),  // The sums of ROWS sequences.
    };
}

KERNEL(rnn, struct rnn, schedule_rnn) {
    struct span part = share(task, args->batch);
    for (word first = part.begin; first < part.end; first += ROWS)
        run_sequences(args, first, min_word(ROWS, part.end - first), task->scratch);
}
