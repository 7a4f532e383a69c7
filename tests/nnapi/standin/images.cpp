// Convolutions, matrix products, pools and resizes, as plain loops over real numbers.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "standin.h"

#define CHECK(condition) REQUIRE_OR(OP_FAILED, condition)

namespace {

struct Axis {
    long before, after, stride, window, dilation = 1;

    long reach() const { return (window - 1) * dilation + 1; }
    long output(long input) const {
        CHECK(stride > 0 && dilation > 0 && before >= 0 && after >= 0 && before < reach() && after < reach());
        return (input + before + after - reach()) / stride + 1;
    }
    // The input pixel that a tap of an output pixel reads, or -1.
    long source(long pixel, long tap, long input, bool transposed = false) const {
        long at = pixel * stride + tap * dilation - before;
        if (transposed) at = (pixel + before - tap) % stride ? -1 : (pixel + before - tap) / stride;
        return at >= 0 && at < input ? at : -1;
    }
};

std::vector<double> real_bias(const Call &call, long outputs) {
    const Tensor &x = *call.in[0], &filter = *call.in[1], &bias = *call.in[2];
    CHECK(bias.shape == Shape{outputs});
    std::vector<double> result = bias.values;
    if (!x.quantized()) return result;
    bool per_channel = filter.type == PER_CHANNEL;
    double product = x.scale * filter.scale;
    CHECK(bias.zero == 0 && (per_channel ? bias.scale == 0 : std::abs(bias.scale - product) <= 1e-6 * product));
    for (long o = 0; o < outputs; o++) result[o] *= per_channel ? (double)x.scale * filter.channel_scales[o] : product;
    return result;
}

}  // namespace

void convolve(Call &call, Convolution kind) {
    const Tensor &x = *call.in[0], &filter = *call.in[1];
    CHECK(x.rank() == 4 && filter.rank() == 4);
    bool depthwise = kind == DEPTHWISE, transposed = kind == TRANSPOSED;
    size_t activation = depthwise || kind == GROUPED ? 10 : 9;
    CHECK(call.number(activation + 1) == 0);  // NHWC
    Axis across{call.number(3), call.number(4), call.number(7), filter.shape[2], call.number(activation + 2, 1)};
    Axis down{call.number(5), call.number(6), call.number(8), filter.shape[1], call.number(activation + 3, 1)};

    long height = x.shape[1], width = x.shape[2], channels = x.shape[3], outputs = filter.shape[depthwise ? 3 : 0];
    long groups = depthwise ? channels : kind == GROUPED ? call.number(9) : 1, depth = channels / groups;
    CHECK(outputs % groups == 0);
    CHECK(!depthwise || (filter.shape[0] == 1 && outputs == channels * call.number(9)));
    CHECK(depthwise || filter.shape[3] * groups == channels);
    CHECK(filter.type != PER_CHANNEL || filter.channel_axis == (depthwise ? 3 : 0));
    auto size = [&](const Axis &axis, long input) {
        CHECK(axis.before >= 0 && axis.after >= 0);
        return transposed ? (input - 1) * axis.stride + axis.window - axis.before - axis.after : axis.output(input);
    };
    Shape shape{x.shape[0], size(down, height), size(across, width), outputs};

    std::vector<double> image = x.real(), weights = filter.real(), bias = real_bias(call, outputs), result;
    long taps = down.window * across.window;
    for (long pixel = 0; pixel < count_of(shape) / outputs; pixel++) {
        long column = pixel % shape[2], row = pixel / shape[2] % shape[1], n = pixel / shape[2] / shape[1];
        double *sums = &*result.insert(result.end(), bias.begin(), bias.end());
        for (long tap = 0; tap < taps; tap++) {
            long y = down.source(row, tap / across.window, height, transposed);
            long z = across.source(column, tap % across.window, width, transposed);
            if (y < 0 || z < 0) continue;
            for (long o = 0; o < outputs; o++) {
                const double *read = &image[((n * height + y) * width + z) * channels + o / (outputs / groups) * depth];
                const double *weight = &weights[depthwise ? tap * outputs + o : (o * taps + tap) * depth];
                sums[o] += std::transform_reduce(read, read + depth, weight, 0.0);
            }
        }
    }
    call.out.set_real(shape, std::move(result), call.number(activation));
}

void fully_connected(Call &call) {
    const Tensor &x = *call.in[0], &matrix = *call.in[1];
    CHECK(x.rank() >= 2 && matrix.rank() == 2 && count_of(x.shape) % matrix.shape[1] == 0);
    long outputs = matrix.shape[0], depth = matrix.shape[1], rows = count_of(x.shape) / depth;
    std::vector<double> input = x.real(), weights = matrix.real(), bias = real_bias(call, outputs), result;
    for (const double *row = input.data(); row < input.data() + input.size(); row += depth)
        for (long o = 0; o < outputs; o++)
            result.push_back(std::transform_reduce(row, row + depth, &weights[o * depth], bias[o]));
    call.out.set_real({rows, outputs}, std::move(result), call.number(3));
}

void batch_matmul(Call &call) {
    const Tensor &a = *call.in[0], &b = *call.in[1];
    CHECK(a.rank() >= 2 && a.rank() == b.rank() && !call.number(2) && !call.number(3));
    CHECK(std::equal(a.shape.begin(), a.shape.end() - 2, b.shape.begin()) && a.shape.back() == b.shape.end()[-2]);
    long rows = a.shape.end()[-2], depth = a.shape.back(), columns = b.shape.back();
    Shape shape = a.shape;
    shape.back() = columns;
    std::vector<double> left = a.real(), right = b.real(), result(count_of(shape));
    for (long row = 0; row < count_of(shape) / columns; row++)
        for (long k = 0; k < depth; k++)
            for (long c = 0; c < columns; c++)
                result[row * columns + c] += left[row * depth + k] * right[(row / rows * depth + k) * columns + c];
    call.out.set_real(shape, std::move(result));
}

// Computes each element of an image from its row and column, and a reader of the same channel of the input.
template <class Sample> static void sample_image(Call &call, long rows, long columns, int activation, Sample sample) {
    const Tensor &x = *call.in[0];
    CHECK(call.out.scale == x.scale && call.out.zero == x.zero);
    std::vector<double> image = x.real(), result;
    for (long n = 0; n < x.shape[0]; n++)
        for (long pixel = 0; pixel < rows * columns; pixel++)
            for (long c = 0; c < x.shape[3]; c++) {
                auto read = [&](long y, long z) {
                    return image[((n * x.shape[1] + y) * x.shape[2] + z) * x.shape[3] + c];
                };
                result.push_back(sample(pixel / columns, pixel % columns, read));
            }
    call.out.set_real({x.shape[0], rows, columns, x.shape[3]}, std::move(result), activation);
}

void pool(Call &call, bool average) {
    CHECK(call.in[0]->rank() == 4);
    Axis across{call.number(1), call.number(2), call.number(5), call.number(7)};
    Axis down{call.number(3), call.number(4), call.number(6), call.number(8)};
    long height = call.in[0]->shape[1], width = call.in[0]->shape[2];
    long rows = down.output(height), columns = across.output(width);
    sample_image(call, rows, columns, call.number(9), [&](long row, long column, auto read) {
        double sum = 0, most = -INFINITY, count = 0;
        for (long tap = 0; tap < down.window * across.window; tap++) {
            long y = down.source(row, tap / across.window, height);
            long z = across.source(column, tap % across.window, width);
            if (y < 0 || z < 0) continue;
            sum += read(y, z);
            most = std::max(most, read(y, z));
            count++;
        }
        return average ? sum / count : most;
    });
}

void resize(Call &call, bool bilinear) {
    bool corners = call.number(4), centers = call.number(5);
    CHECK(call.in[0]->rank() == 4 && !call.number(3) && !(corners && centers));
    long height = call.in[0]->shape[1], width = call.in[0]->shape[2], rows = call.number(2), columns = call.number(1);
    auto place = [&](long pixel, long input, long output) {
        float scale = corners && output > 1 ? (input - 1.f) / (output - 1.f) : (float)input / output;
        float at = (pixel + (centers ? 0.5f : 0.f)) * scale;
        at = bilinear ? at - (centers ? 0.5f : 0.f) : corners ? std::round(at) : std::floor(at);
        return std::clamp(at, 0.f, input - 1.f);
    };
    sample_image(call, rows, columns, 0, [&](long row, long column, auto read) {
        double y = place(row, height, rows), z = place(column, width, columns);
        if (!bilinear) return read(y, z);
        auto along = [&](long line) { return std::lerp(read(line, z), read(line, std::ceil(z)), z - std::floor(z)); };
        return std::lerp(along(y), along(std::ceil(y)), y - std::floor(y));
    });
}
