// Runs a model on TNN's naive device: runner PROTO MODEL FOLDER. `recording.py` says how to build it.
// It reads FOLDER/inN.bin and writes FOLDER/outN.bin, in the order of their names, and prints each output's type and shape.
#include <algorithm>
#include <cstring>
#include <fstream>
#include <iostream>
#include <sstream>

#include "tnn/core/blob_int8.h"
#include "tnn/core/instance.h"
#include "tnn/core/tnn.h"
#include "tnn/utils/dims_vector_utils.h"

using namespace TNN_NS;

static std::string contents(const std::string &path) {
    std::stringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
}

static void require(Status status) {
    if (status != TNN_OK) {
        std::cerr << status.description() << "\n";
        exit(1);
    }
}

static char *data_of(Blob *blob) { return (char *)blob->GetHandle().base + blob->GetHandle().bytes_offset; }

static MatConvertParam unchanged(Blob *blob) {
    MatConvertParam conversion;
    int channels = std::max(blob->GetBlobDesc().dims[1], 4);
    conversion.scale.assign(channels, 1);
    conversion.bias.assign(channels, 0);
    return conversion;
}

int main(int, char **arguments) {
    ModelConfig model;
    model.model_type = MODEL_TYPE_TNN;
    model.params = {contents(arguments[1]), contents(arguments[2])};
    std::string folder = arguments[3];
    TNN net;
    require(net.Init(model));
    NetworkConfig settings;
    settings.device_type = DEVICE_NAIVE;
    settings.precision = PRECISION_HIGH;
    Status status;
    auto instance = net.CreateInst(settings, status);
    require(status);

    BlobMap inputs, outputs;
    instance->GetAllInputBlobs(inputs);
    int number = 0;
    for (auto &input : inputs) {
        std::string bytes = contents(folder + "/in" + std::to_string(number++) + ".bin");
        if (dynamic_cast<BlobInt8 *>(input.second)) {
            auto floats = std::make_shared<Mat>(DEVICE_NAIVE, NCHW_FLOAT, input.second->GetBlobDesc().dims, &bytes[0]);
            require(instance->SetInputMat(floats, unchanged(input.second), input.first));
        } else {
            memcpy(data_of(input.second), bytes.data(), bytes.size());
        }
    }
    require(instance->Forward());

    instance->GetAllOutputBlobs(outputs);
    number = 0;
    for (auto &output : outputs) {
        BlobDesc about = output.second->GetBlobDesc();
        char *data = data_of(output.second);
        std::shared_ptr<Mat> floats;
        if (dynamic_cast<BlobInt8 *>(output.second)) {
            require(instance->GetOutputMat(floats, unchanged(output.second), output.first, DEVICE_NAIVE, NCHW_FLOAT));
            data = (char *)floats->GetData();
            about.data_type = DATA_TYPE_FLOAT;
        }
        std::ofstream(folder + "/out" + std::to_string(number++) + ".bin", std::ios::binary)
            .write(data, DimsVectorUtils::Count(about.dims) * (about.data_type == DATA_TYPE_INT8 ? 1 : 4));
        std::cout << "output " << output.first << " " << about.data_type;
        for (int size : about.dims) std::cout << " " << size;
        std::cout << "\n";
    }
}
