// The table of operations, with their type rules and the values of all but the image operations.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "standin.h"

#define CHECK(condition) REQUIRE_OR(OP_FAILED, condition)

namespace {

using Compute = std::function<void(Call &)>;
using Function = double (*)(double, double);

template <class Visit> void for_each_index(const Shape &shape, Visit visit) {
    Shape index(shape.size());
    for (long left = count_of(shape); left > 0; left--) {
        visit(index);
        for (long axis = shape.size() - 1; axis >= 0 && ++index[axis] == shape[axis]; axis--) index[axis] = 0;
    }
}

// Where an index lies in a tensor whose axes, counted from the back, repeat as often as needed.
long offset_of(const Shape &index, const Shape &shape) {
    long offset = 0, skipped = index.size() - shape.size();
    for (size_t axis = 0; axis < shape.size(); axis++)
        offset = offset * shape[axis] + index[skipped + axis] % shape[axis];
    return offset;
}

long axis_of(const Tensor &x, long axis) {
    CHECK(axis >= -x.rank() && axis < x.rank());
    return (axis + x.rank()) % x.rank();
}

// The function gets the operation's second input too, if there is one.
Compute unary(Function function) {
    return [=](Call &call) {
        std::vector<double> values = call.in[0]->real();
        for (double &value : values) value = function(value, call.in.back()->values[0]);
        call.out.set_real(call.in[0]->shape, std::move(values));
    };
}

Compute binary(Function function) {
    return [=](Call &call) {
        const Tensor &a = *call.in[0], &b = *call.in[1];
        Shape shape(std::max(a.rank(), b.rank()), 1);
        for (const Tensor *x : {&a, &b})
            for (long back = 1; back <= x->rank(); back++) {
                long size = x->shape.end()[-back], &whole = shape.end()[-back];
                CHECK(size == whole || size == 1 || whole == 1);
                whole = std::max(whole, size);
            }
        std::vector<double> left = a.real(), right = b.real(), result;
        for_each_index(shape, [&](const Shape &at) {
            result.push_back(function(left[offset_of(at, a.shape)], right[offset_of(at, b.shape)]));
        });
        call.out.set_real(shape, std::move(result), call.number(2));
    };
}

void multiply(Call &call) {
    CHECK(!call.out.quantized() || call.out.scale > call.in[0]->scale * call.in[1]->scale);
    if (call.out.type != TENSOR_INT32) return binary([](double a, double b) { return a * b; })(call);
    binary([](double a, double b) -> double { return (int32_t)((int64_t)a * (int64_t)b); })(call);
}

Compute relu(int activation) {
    return [=](Call &call) {
        call.out.set_moved(call.in[0]->shape, {}, *call.in[0]);
        call.out.set_real(call.in[0]->shape, call.in[0]->real(), activation);
    };
}

// For operations whose quantised output has one allowed scale. `zero` is for uint8.
Compute with_output(float scale, int zero, Compute compute) {
    return [=](Call &call) {
        const Tensor &out = call.out;
        CHECK(!out.quantized() || (out.scale == scale && out.zero == (out.type == QUANT8 ? zero : zero - 128)));
        compute(call);
    };
}

void cast(Call &call) {
    std::vector<double> values = call.in[0]->values;  // scales are ignored
    if (call.out.type != QUANT8) return call.out.set_real(call.in[0]->shape, values);
    CHECK(call.out.shape == call.in[0]->shape);
    for (double &value : values) value = std::trunc(std::clamp(value, 0.0, 255.0));
    call.out.values = values;
}

void choose(Call &call) {
    CHECK(call.in[0]->shape == call.in[1]->shape && call.in[0]->shape == call.in[2]->shape);
    std::vector<double> result = call.in[1]->real(), other = call.in[2]->real();
    for (size_t at = 0; at < result.size(); at++)
        if (!call.in[0]->values[at]) result[at] = other[at];
    call.out.set_real(call.in[0]->shape, result);
}

// Calls `visit` with the offsets of each line of `x` along an axis.
template <class Visit> void for_each_line(const Tensor &x, long axis, Visit visit) {
    Shape others = x.shape, line(x.shape[axis]);
    others[axis] = 1;
    for_each_index(others, [&](Shape index) {
        for (index[axis] = 0; index[axis] < x.shape[axis]; index[axis]++) line[index[axis]] = offset_of(index, x.shape);
        visit(line);
    });
}

Compute softmax(bool log) {
    return [=](Call &call) {
        std::vector<double> values = call.in[0]->real();
        double beta = call.in[1]->values[0];
        CHECK(beta > 0);
        for_each_line(*call.in[0], axis_of(*call.in[0], call.number(2, -1)), [&](const Shape &line) {
            double most = -INFINITY, sum = 0;
            for (long at : line) most = std::max(most, values[at]);
            for (long at : line) sum += std::exp(values[at] = (values[at] - most) * beta);
            for (long at : line) values[at] = log ? values[at] - std::log(sum) : std::exp(values[at]) / sum;
        });
        call.out.set_real(call.in[0]->shape, values);
    };
}

Compute arg_extreme(double sign) {
    return [=](Call &call) {
        const Tensor &x = *call.in[0];
        long axis = axis_of(x, call.number(1));
        std::vector<double> result;
        for_each_line(x, axis, [&](const Shape &line) {
            auto before = [&](long a, long b) { return sign * x.values[a] < sign * x.values[b]; };
            result.push_back(std::max_element(line.begin(), line.end(), before) - line.begin());
        });
        Shape shape = x.shape;
        shape.erase(shape.begin() + axis);
        call.out.set_real(shape.empty() ? Shape{1} : shape, result);
    };
}

// The headers leave the order of ties open. Android's own code puts the last one first, and so does this.
void top_k(Call &call) {
    const Tensor &x = *call.in[0];
    long k = call.number(1);
    CHECK(k > 0 && k <= x.shape.back());
    std::vector<double> values, indices;
    for_each_line(x, x.rank() - 1, [&](Shape line) {
        auto before = [&](long a, long b) { return x.values[a] != x.values[b] ? x.values[a] > x.values[b] : a > b; };
        std::partial_sort(line.begin(), line.begin() + k, line.end(), before);
        for (long place = 0; place < k; place++) {
            values.push_back(x.values[line[place]]);
            indices.push_back(line[place] % x.shape.back());
        }
    });
    Shape shape = x.shape;
    shape.back() = k;
    call.out.set_moved(shape, values, x);
    call.indices->set_real(shape, indices);
}

Compute reduce(double start, Function function, bool mean = false) {
    return [=](Call &call) {
        const Tensor &x = *call.in[0];
        CHECK(call.in[1]->rank() == 1 && call.number(2) > 0);  // the axes are kept
        Shape shape = x.shape;
        for (long axis : call.numbers(1)) shape[axis_of(x, axis)] = 1;
        std::vector<double> values = x.real(), result(count_of(shape), start);
        double share = mean ? (double)result.size() / values.size() : 1;
        for_each_index(x.shape, [&](const Shape &index) {
            double &total = result[offset_of(index, shape)];
            total = function(total, share * values[offset_of(index, x.shape)]);
        });
        call.out.set_moved(shape, {}, x);
        call.out.set_real(shape, result);
    };
}

// Each output element is the input's at the index that `source` makes of its own, or `fill` outside the input.
template <class Source> void move(Call &call, const Shape &shape, Source source, const double *fill = nullptr) {
    const Tensor &x = *call.in[0];
    std::vector<double> result;
    for_each_index(shape, [&](const Shape &index) {
        Shape from = source(index);
        bool inside = true;
        for (long axis = 0; axis < x.rank(); axis++) inside &= from[axis] >= 0 && from[axis] < x.shape[axis];
        CHECK(inside || fill);
        result.push_back(inside ? x.values[offset_of(from, x.shape)] : *fill);
    });
    call.out.set_moved(shape, std::move(result), x);
}

Shape for_each_axis(const Call &call, size_t input) {
    CHECK(call.in[input]->shape == Shape{call.in[0]->rank()});
    return call.numbers(input);
}

void reshape(Call &call) {
    CHECK(count_of(call.numbers(1)) == count_of(call.in[0]->shape));
    call.out.set_moved(call.numbers(1), call.in[0]->values, *call.in[0]);
}

void transpose(Call &call) {
    Shape perm = for_each_axis(call, 1), shape;
    CHECK(std::set<long>(perm.begin(), perm.end()).size() == perm.size());
    for (long axis : perm) shape.push_back(call.in[0]->shape.at(axis));
    move(call, shape, [&](const Shape &index) {
        Shape from(index.size());
        for (size_t axis = 0; axis < perm.size(); axis++) from[perm[axis]] = index[axis];
        return from;
    });
}

void stride_through(Call &call, const Shape &shape, const Shape &starts, const Shape &steps, const double *fill) {
    move(call, shape, [&](Shape index) {
        for (size_t axis = 0; axis < index.size(); axis++) index[axis] = starts[axis] + index[axis] * steps[axis];
        return index;
    }, fill);
}

void slice(Call &call) {
    stride_through(call, for_each_axis(call, 2), for_each_axis(call, 1), Shape(call.in[0]->rank(), 1), nullptr);
}

void strided_slice(Call &call) {
    Shape starts = for_each_axis(call, 1), ends = for_each_axis(call, 2), steps = for_each_axis(call, 3), shape;
    CHECK(call.number(4) == 0 && call.number(6) == 0);
    for (size_t axis = 0; axis < starts.size(); axis++) {
        long size = call.in[0]->shape[axis], end = ends[axis] < 0 ? ends[axis] + size : ends[axis];
        CHECK(steps[axis] != 0);
        if (call.number(5) >> axis & 1) end = steps[axis] > 0 ? size : -1;
        shape.push_back(std::ceil((double)(std::min(end, size) - starts[axis]) / steps[axis]));
    }
    stride_through(call, shape, starts, steps, nullptr);
}

void pad(Call &call) {
    const Tensor &x = *call.in[0];
    CHECK((call.in[1]->shape == Shape{x.rank(), 2}));
    Shape pads = call.numbers(1), shape = x.shape, starts;
    for (long axis = 0; axis < x.rank(); axis++) {
        CHECK(pads[2 * axis] >= 0 && pads[2 * axis + 1] >= 0);
        shape[axis] += pads[2 * axis] + pads[2 * axis + 1];
        starts.push_back(-pads[2 * axis]);
    }
    double fill = call.in.size() > 2 ? call.in[2]->values[0] : x.zero;
    stride_through(call, shape, starts, Shape(x.rank(), 1), &fill);
}

void tile(Call &call) {
    const Shape &sizes = call.in[0]->shape;
    Shape shape = for_each_axis(call, 1);
    for (size_t axis = 0; axis < shape.size(); axis++) shape[axis] *= sizes[axis];
    move(call, shape, [&](Shape index) {
        for (size_t axis = 0; axis < index.size(); axis++) index[axis] %= sizes[axis];
        return index;
    });
}

void gather(Call &call) {
    const Tensor &x = *call.in[0], &indices = *call.in[2];
    long axis = axis_of(x, call.number(1));
    Shape shape = x.shape;
    shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
    move(call, shape, [&](Shape index) {
        auto first = index.begin() + axis, last = first + indices.rank();
        *first = indices.values[offset_of(Shape(first, last), indices.shape)];
        index.erase(first + 1, last);
        return index;
    });
}

void concatenate(Call &call) {
    long axis = call.number(call.in.size() - 1), start = 0;
    Shape shape = call.out.shape;
    CHECK(axis >= 0 && axis < call.out.rank());
    std::vector<double> result(count_of(shape));
    for (size_t input = 0; input + 1 < call.in.size(); input++) {
        const Tensor &part = *call.in[input];
        CHECK(part.rank() == call.out.rank());
        for (long other = 0; other < part.rank(); other++) CHECK(other == axis || part.shape[other] == shape[other]);
        std::vector<double> values = part.real();
        for_each_index(part.shape, [&](Shape index) {
            double value = values[offset_of(index, part.shape)];
            index[axis] += start;
            result[offset_of(index, shape)] = value;
        });
        start += part.shape[axis];
    }
    shape[axis] = start;
    call.out.set_real(shape, result);
}

char letter_of(int type) {
    const std::map<int, char> letters{{TENSOR_FLOAT32, 'f'}, {TENSOR_FLOAT16, 'h'}, {QUANT8, 'q'},
                                      {QUANT8_SIGNED, 's'},  {TENSOR_INT32, 'i'},   {TENSOR_BOOL8, 'b'}};
    return letters.contains(type) ? letters.at(type) : '?';
}

bool matches(char letter, const Tensor &operand, const Tensor &main) {
    int type = operand.type;
    switch (letter) {
    case 'T': return type == main.type;
    case 'W': return type == main.type || (main.quantized() && type == PER_CHANNEL);  // a filter
    case 'A': return type == (main.quantized() ? TENSOR_INT32 : main.type);           // a bias
    case 'v': return type == (main.quantized() ? INT32 : FLOAT32);                    // a value to pad with
    case 'Q': return operand.quantized();
    case 'C': return std::strchr("fhqi", letter_of(type));  // what CAST gives
    case 'F': return type == TENSOR_FLOAT32;
    case 'I': return type == TENSOR_INT32;
    case 'B': return type == TENSOR_BOOL8;
    case 'f': return type == FLOAT32;
    case 'i': return type == INT32;
    default: return type == BOOL;
    }
}

}  // namespace

#define OF(expression) [](double a, [[maybe_unused]] double b) -> double { return expression; }
#define WITH(function, argument) [](Call &call) { function(call, argument); }

// Of each operation, only the explicit-padding and by-shape forms are here.
const std::map<int, OperationRule> OPERATIONS{
    {0, {"ADD", 27, "fqsi", {"TTi"}, 'T', binary(OF(a + b))}},
    {1, {"AVERAGE_POOL_2D", 27, "fqs", {"Tiiiiiiiii"}, 'T', WITH(pool, true)}},
    {2, {"CONCATENATION", 27, "fqs", {}, 'T', concatenate}},
    {3, {"CONV_2D", 27, "fqs", {"TWAiiiiiii", "TWAiiiiiiibii"}, 'T', WITH(convolve, DENSE)}},
    {4, {"DEPTHWISE_CONV_2D", 27, "fqs", {"TWAiiiiiiii", "TWAiiiiiiiibii"}, 'T', WITH(convolve, DEPTHWISE)}},
    {6, {"DEQUANTIZE", 27, "qs", {"T"}, 'F', unary(OF(a))}},
    {8, {"FLOOR", 27, "f", {"T"}, 'T', unary(OF(std::floor(a)))}},
    {9, {"FULLY_CONNECTED", 27, "fqs", {"TTAi"}, 'T', fully_connected}},
    {14, {"LOGISTIC", 27, "fqs", {"T"}, 'T', with_output(1.f / 256, 0, unary(OF(1 / (1 + std::exp(-a)))))}},
    {17, {"MAX_POOL_2D", 27, "fqs", {"Tiiiiiiiii"}, 'T', WITH(pool, false)}},
    {18, {"MUL", 27, "fqsi", {"TTi"}, 'T', multiply}},
    {19, {"RELU", 27, "fqs", {"T"}, 'T', relu(1)}},
    {20, {"RELU1", 27, "fqs", {"T"}, 'T', relu(2)}},
    {21, {"RELU6", 27, "fqs", {"T"}, 'T', relu(3)}},
    {22, {"RESHAPE", 27, "fqsi", {"TI"}, 'T', reshape}},
    {23, {"RESIZE_BILINEAR", 27, "fqs", {"Tii", "Tiib", "Tiibbb"}, 'T', WITH(resize, true)}},
    {25, {"SOFTMAX", 27, "fqs", {"Tf", "Tfi"}, 'T', with_output(1.f / 256, 0, softmax(false))}},
    {28, {"TANH", 27, "fqs", {"T"}, 'T', with_output(1.f / 128, 128, unary(OF(std::tanh(a))))}},
    {30, {"DIV", 28, "f", {"TTi"}, 'T', binary(OF(a / b))}},
    {31, {"MEAN", 28, "fqs", {"TIi"}, 'T', reduce(0, OF(a + b), true)}},
    {32, {"PAD", 28, "fqs", {"TI"}, 'T', pad}},
    {35, {"STRIDED_SLICE", 28, "fqs", {"TIIIiii"}, 'T', strided_slice}},
    {36, {"SUB", 28, "fqsi", {"TTi"}, 'T', binary(OF(a - b))}},
    {37, {"TRANSPOSE", 28, "fqs", {"TI"}, 'T', transpose}},
    {38, {"ABS", 29, "fi", {"T"}, 'T', unary(OF(std::abs(a)))}},
    {39, {"ARGMAX", 29, "fqsi", {"Ti"}, 'I', arg_extreme(1)}},
    {40, {"ARGMIN", 29, "fqsi", {"Ti"}, 'I', arg_extreme(-1)}},
    {45, {"CAST", 29, "fhqi", {"T"}, 'C', cast}},
    {48, {"EQUAL", 29, "fqsib", {"TT"}, 'B', binary(OF(a == b))}},
    {49, {"EXP", 29, "f", {"T"}, 'T', unary(OF(std::exp(a)))}},
    {51, {"GATHER", 29, "fqsi", {"TiI"}, 'T', gather}},
    {55, {"GROUPED_CONV_2D", 29, "fqs", {"TWAiiiiiiiib"}, 'T', WITH(convolve, GROUPED)}},
    {58, {"LESS", 29, "fqsib", {"TT"}, 'B', binary(OF(a < b))}},
    {59, {"LESS_EQUAL", 29, "fqsib", {"TT"}, 'B', binary(OF(a <= b))}},
    {60, {"LOG", 29, "f", {"T"}, 'T', unary(OF(std::log(a)))}},
    {61, {"LOGICAL_AND", 29, "b", {"TT"}, 'T', binary(OF(a && b))}},
    {62, {"LOGICAL_NOT", 29, "b", {"T"}, 'T', unary(OF(!a))}},
    {63, {"LOGICAL_OR", 29, "b", {"TT"}, 'T', binary(OF(a || b))}},
    {64, {"LOG_SOFTMAX", 29, "f", {"Tfi"}, 'T', softmax(true)}},
    {65, {"MAXIMUM", 29, "fqsi", {"TT"}, 'T', binary(OF(std::max(a, b)))}},
    {66, {"MINIMUM", 29, "fqsi", {"TT"}, 'T', binary(OF(std::min(a, b)))}},
    {67, {"NEG", 29, "fi", {"T"}, 'T', unary(OF(-a))}},
    {68, {"NOT_EQUAL", 29, "fqsib", {"TT"}, 'B', binary(OF(a != b))}},
    {69, {"PAD_V2", 29, "fqs", {"TIv"}, 'T', pad}},
    {70, {"POW", 29, "f", {"TT"}, 'T', binary(OF(std::pow(a, b)))}},
    {71, {"PRELU", 29, "fqs", {"TT"}, 'T', binary(OF(a >= 0 ? a : a * b))}},
    {72, {"QUANTIZE", 29, "f", {"T"}, 'Q', unary(OF(a))}},
    {77, {"REDUCE_MAX", 29, "fqs", {"TIb"}, 'T', reduce(-INFINITY, OF(std::max(a, b)))}},
    {78, {"REDUCE_MIN", 29, "fqs", {"TIb"}, 'T', reduce(INFINITY, OF(std::min(a, b)))}},
    {79, {"REDUCE_PROD", 29, "f", {"TIb"}, 'T', reduce(1, OF(a * b))}},
    {80, {"REDUCE_SUM", 29, "f", {"TIb"}, 'T', reduce(0, OF(a + b))}},
    {84, {"SELECT", 29, "fqsi", {"BTT"}, 'T', choose}},
    {85, {"SIN", 29, "f", {"T"}, 'T', unary(OF(std::sin(a)))}},
    {86, {"SLICE", 29, "fqsi", {"TII"}, 'T', slice}},
    {88, {"SQRT", 29, "f", {"T"}, 'T', unary(OF(std::sqrt(a)))}},
    {89, {"TILE", 29, "fqsi", {"TI"}, 'T', tile}},
    {90, {"TOPK_V2", 29, "fqsi", {"Ti"}, 'T', top_k}},
    {91, {"TRANSPOSE_CONV_2D", 29, "fqs", {"TWAiiiiiiib"}, 'T', WITH(convolve, TRANSPOSED)}},
    {94, {"RESIZE_NEAREST_NEIGHBOR", 29, "fqs", {"Tiib", "Tiibbb"}, 'T', WITH(resize, false)}},
    {98, {"ELU", 30, "f", {"Tf"}, 'T', unary(OF(a < 0 ? b * std::expm1(a) : a))}},
    {99, {"HARD_SWISH", 30, "fqs", {"T"}, 'T', unary(OF(a * std::clamp(a + 3, 0.0, 6.0) / 6))}},
    {102, {"BATCH_MATMUL", 1000006, "fsi", {"TTbb"}, 'T', batch_matmul}},
};

long validate(int code, const Call &call) {
    REQUIRE(OPERATIONS.contains(code) && !call.in.empty());
    const OperationRule &rule = OPERATIONS.at(code);
    std::string name = rule.name;
    std::vector<std::string> forms = rule.inputs;
    if (name == "CONCATENATION") forms = {std::string(call.in.size() - 1, 'T') + 'i'};
    auto form = std::find_if(forms.begin(), forms.end(), [&](auto &each) { return each.size() == call.in.size(); });
    REQUIRE(form != forms.end());
    const Tensor &main = *call.in[form->find('T')];
    REQUIRE(std::strchr(rule.types, letter_of(main.type)) && matches(rule.output, call.out, main));
    REQUIRE(name == "TOPK_V2" ? call.indices && call.indices->type == TENSOR_INT32 : !call.indices);

    long level = rule.level;
    auto needs = [&](bool condition, long least) { level = condition ? std::max(level, least) : level; };
    for (size_t at = 0; at < call.in.size(); at++) {
        REQUIRE(matches((*form)[at], *call.in[at], main) && call.in[at]->rank() <= 4);
        needs(call.in[at]->type == PER_CHANNEL, 29);
        bool rescaled = call.in[at]->scale != call.out.scale || call.in[at]->zero != call.out.zero;
        needs(name == "CONCATENATION" && call.in[at]->quantized() && rescaled, 29);
    }
    needs(form != forms.begin(), 29);
    needs(main.type == QUANT8_SIGNED || call.out.type == QUANT8_SIGNED, 30);
    needs(name.starts_with("RESIZE") && call.in.size() > 4, 30);
    needs(main.type == TENSOR_INT32 && (name == "ADD" || name == "SUB" || name == "MUL" || name == "ABS"), 30);
    needs(main.type == TENSOR_INT32 && name == "RESHAPE", 1000006);
    return level;
}
