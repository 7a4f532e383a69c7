// The recurrence of an LSTM, a GRU or a plain layer. Tasks share out the sequences of a batch, and rounds the steps.
#include "../math.h"

// A tile is ROWS sequences by TILE vectors, or one sequence by a whole panel. A GROUP shares one pass over the weights.
enum { ROWS = 4, TILE = REGISTERS / 8, PANEL = RNN_PANEL_VECTORS * LANES, GROUP = 16 };

struct projection {
    const float *states, *weights;  // [rows, depth], and a panel that is `pitch` wide
    float *sums;                    // [rows, sums_pitch]
    word depth, pitch, sums_pitch;
};

INLINE void project_tile(struct projection p, word row, word column, int rows, int vectors) {
    vfloat sums[ROWS][RNN_PANEL_VECTORS];
    const float *states = p.states + row * p.depth, *weights = p.weights + column;
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    for (word k = 0; k < p.depth; k++, weights += p.pitch)
        UNROLL for (int r = 0; r < rows; r++) {
            const vfloat state = splat(states[r * p.depth + k]);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] = multiply_add(state, load(weights + v * LANES), sums[r][v]);
        }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            store(p.sums + (row + r) * p.sums_pitch + column + v * LANES, sums[r][v]);
}

INLINE void project_rows(struct projection p, word row, int rows, int vectors) {
    word column = 0;
    for (; column + vectors * LANES <= p.pitch; column += vectors * LANES) project_tile(p, row, column, rows, vectors);
    if (vectors > 4 && column + 4 * LANES <= p.pitch) {
        project_tile(p, row, column, rows, 4);
        column += 4 * LANES;
    }
    for (; column < p.pitch; column += LANES) project_tile(p, row, column, rows, 1);
}

// Sums may be written up to a vector past their columns.
INLINE word sums_pitch(const struct rnn *args) { return round_up(max_word(args->width, args->size), LANES) + LANES; }

// sums = states @ weights, for a matrix in panels.
static void project(const struct rnn *args, const float *states, word rows, word depth, const float *weights,
                    word columns, float *sums) {
    for (word column = 0; column < columns; column += PANEL) {
        const word pitch = min_word(PANEL, round_up(columns - column, LANES));
        const struct projection p = {states, weights + column * depth, sums + column, depth, pitch, sums_pitch(args)};
        word row = 0;
        for (; row + ROWS <= rows; row += ROWS) project_rows(p, row, ROWS, TILE);
        if (row + 2 <= rows) {
            project_rows(p, row, 2, 4);
            row += 2;
        }
        if (row < rows) project_rows(p, row, 1, RNN_PANEL_VECTORS);
    }
}

static vfloat apply_any(const struct gate_function *function, vfloat x) {
    const float alpha = word_float(function->alpha), beta = word_float(function->beta);
    const vfloat zero = splat(0);
    switch ((enum gate_kind)function->kind) {
    case GATE_SIGMOID: return vsigmoid(x);
    case GATE_TANH: return vtanh(x);
    case GATE_SOFTPLUS: return at_least(x, zero) + vlog1p_bounded(vexp(-vabs(x)));
    case GATE_SOFTSIGN: return x / (vabs(x) + 1);
    case GATE_CLIP: return clamp(x, splat(alpha), splat(beta));
    case GATE_LEAKY_RELU: return choose(x < 0, x * alpha, x);
    case GATE_ELU: return choose(x < 0, (vexp(x) - 1) * alpha, x);
    case GATE_THRESHOLDED_RELU: return choose(x > alpha, x, zero);
    case GATE_HARD_SIGMOID: return clamp(x * alpha + beta, zero, splat(1));
    case GATE_SCALED_TANH: return vtanh(x * beta) * alpha;
    case GATE_AFFINE: break;
    }
    return x * alpha + beta;
}

// One sequence at one step. The usual cell is compiled on its own, with no look at the options.
struct moment {
    const struct rnn *args;
    const float *gates;
    float *sums;
    bool is_usual;
};

enum { INPUT, FORGET, CANDIDATE, OUTPUT };  // An LSTM's gates.
enum { UPDATE, RESET };                    // A GRU's, before its candidate.

INLINE vfloat bounded(struct moment m, vfloat x, word bound) {
    return m.is_usual ? x : clamp(x, splat(-word_float(bound)), splat(word_float(bound)));
}

INLINE vfloat apply(struct moment m, int which, enum gate_kind usual, vfloat x) {
    const struct gate_function *function = &m.args->functions[which];
    if (!m.is_usual && function->kind != (word)usual) return apply_any(function, x);
    return usual == GATE_SIGMOID ? vsigmoid(x) : vtanh(x);
}

INLINE vfloat activate(struct moment m, int which, enum gate_kind usual, vfloat x) {
    return apply(m, which, usual, bounded(m, x, m.args->gate_bound));
}

INLINE vfloat total(struct moment m, int gate, word i) {
    const word hidden = m.args->hidden, at = gate * hidden + i;
    return load_upto(m.gates + at, hidden - i) + load_upto(m.sums + at, hidden - i);
}

INLINE vfloat peeping_total(struct moment m, int gate, word i, vfloat memory) {
    const word hidden = m.args->hidden, row = gate == OUTPUT ? 2 : gate;
    vfloat x = total(m, gate, i);
    if (!m.is_usual && m.args->peepholes) x += memory * load_upto(m.args->peepholes + row * hidden + i, hidden - i);
    return x;
}

INLINE vfloat lstm_gate(struct moment m, int gate, word i, vfloat memory) {
    return activate(m, 0, GATE_SIGMOID, peeping_total(m, gate, i, memory));
}

INLINE void advance_lstm(struct moment m, float *memory, float *state) {
    for (word i = 0; i < m.args->hidden; i += LANES) {
        const word left = m.args->hidden - i;
        const vfloat old = load_upto(memory + i, left), input = lstm_gate(m, INPUT, i, old);
        const vfloat forget = !m.is_usual && m.args->is_coupled ? 1 - input : lstm_gate(m, FORGET, i, old);
        const vfloat candidate = activate(m, 1, GATE_TANH, total(m, CANDIDATE, i));
        const vfloat value = bounded(m, forget * old + input * candidate, m.args->memory_bound);
        store_upto(memory + i, value, left);
        store_upto(state + i, lstm_gate(m, OUTPUT, i, value) * apply(m, 2, GATE_TANH, value), left);
    }
}

static void round_to_grid(const struct rnn_grid *grid, float *values, word count) {
    const float step = word_float(grid->step);
    if (step == 0) return;
    const vfloat low = splat(word_float(grid->low)), high = splat(word_float(grid->high));
    for (word i = 0, left = count; left > 0; i += LANES, left -= LANES) {
        const vfloat steps = clamp(load_upto(values + i, left) / step, low, high);
        store_upto(values + i, unround(steps + ROUNDER) * step, left);
    }
}

// Replaces a gate's recurrent sums with its whole sums, normalised.
static void normalize_gate(struct moment m, int gate, const float *memory) {
    const word hidden = m.args->hidden;
    const float *scales = m.args->norm_scales + gate * hidden, *biases = m.args->norm_biases + gate * hidden;
    float *sums = m.sums + gate * hidden;
    for (word i = 0, left = hidden; left > 0; i += LANES, left -= LANES) {
        const vfloat x = gate == CANDIDATE ? total(m, gate, i) : peeping_total(m, gate, i, load_upto(memory + i, left));
        store_upto(sums + i, x, left);
    }
    round_to_grid(&m.args->gate_grids[gate], sums, hidden);
    vfloat totals = splat(0), squares = splat(0);
    for (word i = 0; i < hidden; i += LANES) totals += load_upto(sums + i, hidden - i);
    const float mean = sum_lanes(totals) / (float)hidden;
    for (word i = 0, left = hidden; left > 0; i += LANES, left -= LANES) {
        const vfloat centred = choose(lane_numbers() < (int32_t)left, load_upto(sums + i, left) - mean, splat(0));
        squares = multiply_add(centred, centred, squares);
    }
    const float factor = 1 / __builtin_sqrtf(sum_lanes(squares) / (float)hidden + word_float(m.args->norm_epsilon));
    for (word i = 0, left = hidden; left > 0; i += LANES, left -= LANES) {
        const vfloat x = (load_upto(sums + i, left) - mean) * factor;
        store_upto(sums + i, multiply_add(x, load_upto(scales + i, left), load_upto(biases + i, left)), left);
    }
}

INLINE vfloat normalized_gate(struct moment m, int gate, word i) {
    const vfloat x = load_upto(m.sums + gate * m.args->hidden + i, m.args->hidden - i);
    return gate == CANDIDATE ? activate(m, 1, GATE_TANH, x) : activate(m, 0, GATE_SIGMOID, x);
}

// The output gate peeps at the new memory, so it can be normalised only when all of that is known.
static void advance_normalized_lstm(struct moment m, float *memory, float *state) {
    for (int gate = INPUT; gate < OUTPUT; gate++) normalize_gate(m, gate, memory);
    for (word i = 0, left = m.args->hidden; left > 0; i += LANES, left -= LANES) {
        const vfloat input = normalized_gate(m, INPUT, i);
        const vfloat forget = m.args->is_coupled ? 1 - input : normalized_gate(m, FORGET, i);
        const vfloat value = forget * load_upto(memory + i, left) + input * normalized_gate(m, CANDIDATE, i);
        store_upto(memory + i, bounded(m, value, m.args->memory_bound), left);
    }
    normalize_gate(m, OUTPUT, memory);
    for (word i = 0, left = m.args->hidden; left > 0; i += LANES, left -= LANES) {
        const vfloat shown = apply(m, 2, GATE_TANH, load_upto(memory + i, left));
        store_upto(state + i, normalized_gate(m, OUTPUT, i) * shown, left);
    }
}

INLINE void advance_any_lstm(struct moment m, float *memory, float *state) {
    if (!m.is_usual && m.args->norm_scales) advance_normalized_lstm(m, memory, state);
    else advance_lstm(m, memory, state);
    if (m.is_usual) return;
    round_to_grid(m.args->projection_bias ? &m.args->hidden_grid : &m.args->state_grid, state, m.args->hidden);
}

INLINE void reset_gru(struct moment m, const float *state, float *reset) {
    for (word i = 0, left = m.args->hidden; left > 0; i += LANES, left -= LANES)
        store_upto(reset + i, activate(m, 0, GATE_SIGMOID, total(m, RESET, i)) * load_upto(state + i, left), left);
}

INLINE void advance_gru(struct moment m, float *state) {
    for (word i = 0; i < m.args->hidden; i += LANES) {
        const word left = m.args->hidden - i, at = 2 * m.args->hidden + i;
        vfloat recurrent = load_upto(m.sums + at, left) + load_upto(m.args->extra + i, left);
        if (m.args->cell == CELL_GRU_LINEAR_BEFORE_RESET) recurrent *= activate(m, 0, GATE_SIGMOID, total(m, RESET, i));
        const vfloat update = activate(m, 0, GATE_SIGMOID, total(m, UPDATE, i));
        const vfloat candidate = activate(m, 1, GATE_TANH, load_upto(m.gates + at, left) + recurrent);
        store_upto(state + i, (1 - update) * candidate + update * load_upto(state + i, left), left);
    }
}

INLINE void advance_plain(struct moment m, float *state) {
    for (word i = 0, left = m.args->hidden; left > 0; i += LANES, left -= LANES)
        store_upto(state + i, activate(m, 0, GATE_TANH, total(m, 0, i)), left);
}

INLINE void finish_projection(struct moment m, float *state) {
    for (word i = 0, left = m.args->size; left > 0; i += LANES, left -= LANES) {
        const vfloat sum = load_upto(m.sums + i, left) + load_upto(m.args->projection_bias + i, left);
        store_upto(state + i, bounded(m, sum, m.args->projection_bound), left);
    }
    round_to_grid(&m.args->state_grid, state, m.args->size);
}

INLINE bool is_active(const struct rnn *args, word sequence, word time) {
    return !args->lengths || time < args->lengths[sequence];
}

// Takes `rows` sequences from `first` on through one step.
INLINE void advance(const struct rnn *args, word first, word rows, word time, float *sums, bool is_usual) {
    const word hidden = args->hidden, size = args->size, pitch = sums_pitch(args);
    const float *gates = args->gates + (time * args->batch + first) * args->width;
    float *states = args->state + first * size;
    float *between = sums + GROUP * pitch;  // [rows, hidden]: what a second product reads.
#define MOMENT(r) ((struct moment){args, gates + (r) * args->width, sums + (r) * pitch, is_usual})
    // A plain GRU's candidate is projected from the reset state, so it has to wait for the other two gates.
    project(args, states, rows, size, args->weights, args->cell == CELL_GRU ? 2 * hidden : args->width, sums);
    if (args->cell == CELL_GRU) {
        for (word r = 0; r < rows; r++) reset_gru(MOMENT(r), states + r * size, between + r * hidden);
        project(args, between, rows, hidden, args->later_weights, hidden, sums + 2 * hidden);
    }
    const bool projects = args->projection_bias;
    for (word r = 0; r < rows; r++) {
        float *state = projects ? between + r * hidden : states + r * size;
        if (!is_active(args, first + r, time)) memset(between + r * hidden, 0, (size_t)hidden * sizeof(float));
        else if (args->cell == CELL_LSTM) advance_any_lstm(MOMENT(r), args->memory + (first + r) * hidden, state);
        else if (args->cell == CELL_TANH) advance_plain(MOMENT(r), state);
        else advance_gru(MOMENT(r), state);
    }
    if (!projects) return;
    project(args, between, rows, hidden, args->later_weights, size, sums);
    for (word r = 0; r < rows; r++)
        if (is_active(args, first + r, time)) finish_projection(MOMENT(r), states + r * size);
#undef MOMENT
}

static void run_sequences(const struct rnn *args, word first, word count, struct span steps, float *sums) {
    const size_t bytes = (size_t)args->size * sizeof(float);
    for (word step = steps.begin; step < steps.end; step++) {
        const word time = args->is_reversed ? args->steps - 1 - step : step;
        word begin = first, end = first + count;
        while (begin < end && !is_active(args, begin, time)) begin++;
        while (begin < end && !is_active(args, end - 1, time)) end--;
        if (args->is_usual) advance(args, begin, end - begin, time, sums, true);
        else advance(args, begin, end - begin, time, sums, false);
        for (word sequence = first; sequence < first + count; sequence++) {
            float *output = args->states + (time * args->batch + sequence) * args->size;
            if (is_active(args, sequence, time)) memcpy(output, args->state + sequence * args->size, bytes);
            else memset(output, 0, bytes);
        }
    }
}

static struct schedule schedule_rnn(struct rnn *args, const struct sharing *sharing) {
    const int64_t products = (int64_t)args->steps * args->size * args->width;
    args->tasks = min_word(tasks_for(sharing, args->batch, products / 16), sharing->threads);
    return (struct schedule){
        .tasks = args->tasks,
        .rounds = rounds_for(sharing, products / LANES * max_word(args->batch, ROWS * sharing->threads), args->steps),
        .scratch = GROUP * (sums_pitch(args) + args->hidden) * (word)sizeof(float),
    };
}

KERNEL(rnn, struct rnn, schedule_rnn) {
    const struct span mine = part_of(args->batch, task->index % args->tasks, args->tasks);
    const struct span steps = part_of(args->steps, task->index / args->tasks, task->count / args->tasks);
    if (steps.begin == 0) {
        const size_t count = (size_t)(mine.end - mine.begin) * sizeof(float);
        const word state = mine.begin * args->size, memory = mine.begin * args->hidden;
        memcpy(args->state + state, args->first_state + state, count * (size_t)args->size);
        if (args->cell == CELL_LSTM) memcpy(args->memory + memory, args->extra + memory, count * (size_t)args->hidden);
    }
    for (word first = mine.begin; first < mine.end; first += GROUP)
        run_sequences(args, first, min_word(GROUP, mine.end - first), steps, task->scratch);
}
