// How each type is stored, and what its numbers stand for.
#include <algorithm>
#include <cmath>

#include "standin.h"

// Calls `use` with a null pointer to the type that `type` stores.
template <class Use> static void as_stored(int type, Use use) {
    switch (type) {
    case FLOAT32: case TENSOR_FLOAT32: return use((float *)nullptr);
    case INT32: case TENSOR_INT32: return use((int32_t *)nullptr);
    case TENSOR_FLOAT16: return use((_Float16 *)nullptr);
    case QUANT8: case BOOL: case TENSOR_BOOL8: return use((uint8_t *)nullptr);
    case QUANT8_SIGNED: case PER_CHANNEL: return use((int8_t *)nullptr);
    }
    throw Violation{BAD_DATA, "a known operand type"};
}

size_t Tensor::bytes() const {
    size_t width = 0;
    as_stored(type, [&](auto *stored) { width = sizeof *stored; });
    return width * count_of(shape);
}

void Tensor::load(const void *buffer) {
    as_stored(type, [&](auto *stored) {
        stored = (decltype(stored))buffer;
        values.assign(stored, stored + count_of(shape));
    });
}

void Tensor::store(void *buffer) const {
    as_stored(type, [&](auto *stored) { std::copy(values.begin(), values.end(), (decltype(stored))buffer); });
}

std::vector<double> Tensor::real() const {
    std::vector<double> result = values;
    if (quantized())
        for (double &value : result) value = (value - zero) * scale;
    if (type == PER_CHANNEL) {
        long inner = count_of(Shape(shape.begin() + channel_axis + 1, shape.end()));
        for (size_t at = 0; at < result.size(); at++) result[at] *= channel_scales[at / inner % shape[channel_axis]];
    }
    return result;
}

void Tensor::set_real(const Shape &computed, std::vector<double> real, int activation) {
    REQUIRE_OR(OP_FAILED, computed == shape);
    REQUIRE_OR(OP_FAILED, activation >= 0 && activation <= 3 && (type != TENSOR_INT32 || activation == 0));
    const double lows[] = {-INFINITY, 0, -1, 0}, highs[] = {INFINITY, INFINITY, 1, 6};
    double lowest = type == QUANT8 ? 0 : -128;
    for (double &value : real) {
        value = std::clamp(value, lows[activation], highs[activation]);
        if (quantized()) value = std::clamp(std::round(value / scale) + zero, lowest, lowest + 255);
        if (type == TENSOR_FLOAT32) value = (float)value;
        if (type == TENSOR_FLOAT16) value = (_Float16)value;
        if (type == TENSOR_INT32) value = (int32_t)(int64_t)value;
    }
    values = std::move(real);
}

void Tensor::set_moved(const Shape &computed, std::vector<double> stored, const Tensor &from) {
    REQUIRE_OR(OP_FAILED, computed == shape);
    REQUIRE_OR(OP_FAILED, scale == from.scale && zero == from.zero);
    values = std::move(stored);
}
