// A stand-in for libneuralnetworks.so, for tests alone.
// It follows Android's headers and shares nothing with the backend.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

enum Result { NO_ERROR, UNEXPECTED_NULL = 3, BAD_DATA, OP_FAILED, BAD_STATE, UNMAPPABLE };
enum Type {
    FLOAT32 = 0, INT32 = 1, TENSOR_FLOAT32 = 3, TENSOR_INT32 = 4, QUANT8 = 5, BOOL = 6,
    TENSOR_FLOAT16 = 8, TENSOR_BOOL8 = 9, PER_CHANNEL = 11, QUANT8_SIGNED = 14,
};

// Thrown when the caller breaks a rule of the headers.
struct Violation {
    int code;
    std::string rule;
};
#define REQUIRE_OR(code, condition) \
    if (!(condition)) throw Violation{code, #condition}
#define REQUIRE(condition) REQUIRE_OR(BAD_DATA, condition)

using Shape = std::vector<long>;

inline long count_of(const Shape &shape) {
    long count = 1;
    for (long size : shape) count *= size;
    return count;
}

// An operand. During a computation, `values` holds the numbers that it stores, whatever its type.
struct Tensor {
    int type;
    Shape shape;
    float scale;
    int zero;
    long channel_axis = -1;
    std::vector<float> channel_scales;
    std::vector<double> values;

    bool quantized() const { return type == QUANT8 || type == QUANT8_SIGNED; }
    bool scalar() const { return type == FLOAT32 || type == INT32 || type == BOOL; }
    long rank() const { return shape.size(); }
    size_t bytes() const;
    void load(const void *buffer);
    void store(void *buffer) const;
    // The numbers that the stored ones stand for, and the way back.
    std::vector<double> real() const;
    void set_real(const Shape &computed, std::vector<double> real, int activation = 0);
    // For operations that only move values, and so must keep the scale.
    void set_moved(const Shape &computed, std::vector<double> stored, const Tensor &from);
};

struct Call {
    std::vector<const Tensor *> in;
    Tensor &out;
    Tensor *indices;  // the second output, which TOPK_V2 alone has

    long number(size_t index, long otherwise = 0) const { return index < in.size() ? in[index]->values[0] : otherwise; }
    Shape numbers(size_t index) const { return Shape(in[index]->values.begin(), in[index]->values.end()); }
};

struct OperationRule {
    const char *name;
    long level;
    // The types that the main tensor may have: f float32, h float16, q uint8, s int8, i int32, b bool.
    const char *types;
    // Each allowed list of inputs, and the output, a letter to an operand. See `matches` in operations.cpp.
    std::vector<std::string> inputs;
    char output;
    std::function<void(Call &)> compute;
};

extern const std::map<int, OperationRule> OPERATIONS;
// Checks an operation's types, and gives the feature level that it needs.
long validate(int code, const Call &call);

enum Convolution { DENSE, DEPTHWISE, GROUPED, TRANSPOSED };
void convolve(Call &call, Convolution kind);
void fully_connected(Call &call);
void batch_matmul(Call &call);
void pool(Call &call, bool average);
void resize(Call &call, bool bilinear);

extern const long RUNTIME_LEVEL;
int set_reusable(void *execution, bool reusable);
