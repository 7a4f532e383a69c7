// NNAPI's C interface: handles, their states, and the StandIn_ calls through which a test poses and watches it.
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>
#include <set>
#include <sstream>

#include "standin.h"

namespace {

struct Device {
    std::string name;
    int type;
    long level;
    std::string refused;  // operation names, "floats" or "unrelaxed", each between spaces
    uint64_t hardware_time, driver_time;
};

// Whatever the caller must free. It may not be freed while another handle `needs` it.
struct Handle {
    std::set<const Handle *> needs;
    virtual ~Handle() = default;
};

struct Memory : Handle {
    char *start;
    size_t size;
    ~Memory() override { munmap(start, size); }
};

struct Operation {
    int code;
    std::vector<uint32_t> inputs;
    std::vector<uint32_t> outputs;
    long level;
    bool floats;
};

struct Model : Handle {
    std::vector<Tensor> operands;
    std::map<uint32_t, const void *> referenced;  // constants that are read when the model runs
    std::vector<Operation> operations;
    std::vector<uint32_t> inputs, outputs;
    bool relaxed = false, finished = false;
};

struct Compilation : Handle {
    const Model *model;
    std::vector<const Device *> devices;
    bool finished = false;
};

struct Burst : Handle {
    const Compilation *compilation;
};

struct Execution : Handle {
    const Compilation *compilation;
    std::map<uint32_t, void *> buffers;
    bool reusable = false, timed = false, computed = false;
};

struct OperandType {
    int32_t type;
    uint32_t rank;
    const uint32_t *dimensions;
    float scale;
    int32_t zero;
};

struct ChannelScales {
    uint32_t axis, count;
    const float *scales;
};

std::mutex lock;
// Devices are never removed, because their handles last as long as the process. Those from `first_listed` show.
std::deque<Device> devices{{"standin-npu", 4, 1000008, "", 2000, 3000}};
size_t first_listed = 0;
std::set<const Handle *> live;
std::string journal;
struct { std::string call; long countdown; int code; } fault;

void note(const std::string &line) { journal += line + "\n"; }

// Runs one call of the interface, unless it is the one that should fail.
template <class Body> int guarded(const std::string &call, Body body) {
    std::lock_guard held(lock);
    note("call " + call);
    if (call == fault.call && --fault.countdown == 0) return fault.code;
    try {
        body();
        return NO_ERROR;
    } catch (const Violation &violation) {
        note("violation " + call + " requires " + violation.rule);
        return violation.code;
    }
}
#define CALL(...) return guarded(__func__, [&] __VA_ARGS__)

template <class Kind> Kind &alive(void *handle) {
    REQUIRE_OR(UNEXPECTED_NULL, live.contains((Handle *)handle) && dynamic_cast<Kind *>((Handle *)handle));
    return *(Kind *)handle;
}

template <class Kind> Kind &in_state(void *handle, bool finished) {
    REQUIRE_OR(BAD_STATE, alive<Kind>(handle).finished == finished);
    return *(Kind *)handle;
}

Execution &being_prepared(void *handle) {
    REQUIRE_OR(BAD_STATE, !alive<Execution>(handle).computed);
    return *(Execution *)handle;
}

template <class Kind> Kind &make(void **result, std::set<const Handle *> needs = {}) {
    Kind *made = new Kind;
    made->needs = needs;
    live.insert(made);
    *result = made;
    return *made;
}

template <class Kind> void release(const char *call, void *handle) {
    guarded(call, [&] {
        Kind &freed = alive<Kind>(handle);
        for (const Handle *other : live) REQUIRE(!other->needs.contains(&freed));
        live.erase(&freed);
        delete &freed;
    });
}

Tensor &operand(Model &model, long index) {
    REQUIRE(index >= 0 && index < (long)model.operands.size());
    return model.operands[index];
}

char *region(Handle &user, void *handle, size_t offset, size_t length, const Tensor &tensor) {
    Memory &memory = alive<Memory>(handle);
    REQUIRE(length == tensor.bytes() && offset + length <= memory.size);
    REQUIRE(offset % (length / count_of(tensor.shape)) == 0);
    user.needs.insert(&memory);
    return memory.start + offset;
}

Call call_of(std::vector<Tensor> &operands, const Operation &operation) {
    Call call{{}, operands[operation.outputs[0]], nullptr};
    if (operation.outputs.size() > 1) call.indices = &operands[operation.outputs[1]];
    for (uint32_t input : operation.inputs) call.in.push_back(&operands[input]);
    return call;
}

bool supported(const Model &model, const Operation &operation, const std::vector<const Device *> &chosen) {
    std::string name = std::string(" ") + OPERATIONS.at(operation.code).name + " ";
    return std::any_of(chosen.begin(), chosen.end(), [&](const Device *device) {
        auto refuses = [&](const std::string &word) { return device->refused.find(word) != std::string::npos; };
        if (operation.floats && (refuses(" floats ") || (refuses(" unrelaxed ") && !model.relaxed))) return false;
        return operation.level <= device->level && !refuses(name);
    });
}

std::vector<const Device *> device_list(const Device **list, uint32_t count) {
    REQUIRE(count > 0 && std::set<const Device *>(list, list + count).size() == count);
    return {list, list + count};
}

void set_buffer(void *handle, bool is_input, int32_t index, void *type, void *memory, size_t offset, size_t length) {
    Execution &execution = being_prepared(handle);
    const Model &model = *execution.compilation->model;
    const std::vector<uint32_t> &edge = is_input ? model.inputs : model.outputs;
    REQUIRE(!type && index >= 0 && index < (long)edge.size());
    REQUIRE_OR(BAD_STATE, !execution.buffers.contains(edge[index]));
    execution.buffers[edge[index]] = region(execution, memory, offset, length, model.operands[edge[index]]);
}

void compute(Execution &execution) {
    const Model &model = *execution.compilation->model;
    REQUIRE_OR(BAD_STATE, execution.reusable || !execution.computed);
    REQUIRE(execution.buffers.size() == model.inputs.size() + model.outputs.size());
    execution.computed = true;
    std::vector<Tensor> operands = model.operands;
    for (auto [index, buffer] : model.referenced) operands[index].load(buffer);
    for (uint32_t index : model.inputs) operands[index].load(execution.buffers[index]);
    for (const Operation &operation : model.operations) {
        Call call = call_of(operands, operation);
        OPERATIONS.at(operation.code).compute(call);
        if (model.relaxed && call.out.type == TENSOR_FLOAT32)
            for (double &value : call.out.values) value = (_Float16)value;
    }
    for (uint32_t index : model.outputs) operands[index].store(execution.buffers[index]);
}

}  // namespace

int set_reusable(void *execution, bool reusable) {
    return guarded("ANeuralNetworksExecution_setReusable", [&] { being_prepared(execution).reusable = reusable; });
}

extern "C" {

void StandIn_clearDevices() { first_listed = devices.size(); }

void StandIn_addDevice(const char *name, int type, long level, const char *refused, uint64_t hardware,
                       uint64_t driver) {
    devices.push_back({name, type, level, std::string(" ") + refused + " ", hardware, driver});
}

// Makes the `nth` call from now of one function return `code`.
void StandIn_fail(const char *call, long nth, int code) { fault = {call, nth, code}; }

long StandIn_liveHandles() { return live.size(); }

// What has happened since the last time that this was asked, a line for each event.
const char *StandIn_takeJournal() {
    static std::string taken;
    taken = std::move(journal);
    journal.clear();
    return taken.c_str();
}

int ANeuralNetworks_getDeviceCount(uint32_t *count) { CALL({ *count = devices.size() - first_listed; }); }

int ANeuralNetworks_getDevice(uint32_t index, Device **device) {
    CALL({
        REQUIRE(first_listed + index < devices.size());
        *device = &devices[first_listed + index];
    });
}

int ANeuralNetworksDevice_getName(Device *device, const char **name) { CALL({ *name = device->name.c_str(); }); }
int ANeuralNetworksDevice_getType(Device *device, int32_t *type) { CALL({ *type = device->type; }); }
int ANeuralNetworksDevice_getVersion(Device *, const char **version) { CALL({ *version = "1.0"; }); }
int ANeuralNetworksDevice_getFeatureLevel(Device *device, int64_t *level) { CALL({ *level = device->level; }); }

int ANeuralNetworksMemory_createFromFd(size_t size, int protect, int fd, size_t offset, void **result) {
    CALL({
        struct stat file;
        REQUIRE(size > 0 && fstat(fd, &file) == 0 && offset + size <= (size_t)file.st_size);
        void *start = mmap(nullptr, size, protect, MAP_SHARED, fd, offset);
        REQUIRE_OR(UNMAPPABLE, start != MAP_FAILED);
        Memory &memory = make<Memory>(result);
        memory.start = (char *)start;
        memory.size = size;
    });
}

int ANeuralNetworksModel_create(void **result) { CALL({ make<Model>(result); }); }

int ANeuralNetworksModel_addOperand(void *handle, const OperandType *type) {
    CALL({
        Model &model = in_state<Model>(handle, false);
        Tensor tensor{type->type, Shape(type->dimensions, type->dimensions + type->rank), type->scale, type->zero};
        // A rank or a size of 0 means "unknown", which the backend has no cause to say.
        REQUIRE(tensor.scalar() == (type->rank == 0) && tensor.bytes() > 0);
        REQUIRE(!tensor.scalar() || !type->dimensions);
        int lowest = tensor.type == QUANT8 ? 0 : -128;
        if (tensor.quantized()) {
            REQUIRE(tensor.scale > 0 && tensor.zero >= lowest && tensor.zero <= lowest + 255);
        } else {
            REQUIRE(tensor.zero == 0 && (tensor.scale == 0 || (tensor.type == TENSOR_INT32 && tensor.scale > 0)));
        }
        REQUIRE(tensor.type != QUANT8_SIGNED || RUNTIME_LEVEL >= 30);
        model.operands.push_back(tensor);
    });
}

int ANeuralNetworksModel_setOperandValue(void *handle, int32_t index, const void *buffer, size_t length) {
    CALL({
        Model &model = in_state<Model>(handle, false);
        REQUIRE(length == operand(model, index).bytes());
        if (length <= 128) operand(model, index).load(buffer);
        else model.referenced[index] = buffer;
    });
}

int ANeuralNetworksModel_setOperandValueFromMemory(void *handle, int32_t index, void *memory,
                                                   size_t offset, size_t length) {
    CALL({
        Model &model = in_state<Model>(handle, false);
        model.referenced[index] = region(model, memory, offset, length, operand(model, index));
    });
}

int ANeuralNetworksModel_setOperandSymmPerChannelQuantParams(void *handle, int32_t index, const ChannelScales *given) {
    CALL({
        Tensor &tensor = operand(in_state<Model>(handle, false), index);
        REQUIRE(tensor.type == PER_CHANNEL && given->axis < tensor.rank() && given->count == tensor.shape[given->axis]);
        tensor.channel_axis = given->axis;
        tensor.channel_scales.assign(given->scales, given->scales + given->count);
        for (float scale : tensor.channel_scales) REQUIRE(scale > 0);
    });
}

int ANeuralNetworksModel_addOperation(void *handle, int32_t code, uint32_t input_count, const uint32_t *inputs,
                                      uint32_t output_count, const uint32_t *outputs) {
    CALL({
        Model &model = in_state<Model>(handle, false);
        REQUIRE(output_count == 1 || output_count == 2);
        Operation operation{code, {inputs, inputs + input_count}, {outputs, outputs + output_count}};
        for (auto *edge : {&operation.inputs, &operation.outputs})
            for (uint32_t index : *edge) operation.floats |= operand(model, index).type == TENSOR_FLOAT32;
        for (uint32_t input : operation.inputs)
            REQUIRE(operand(model, input).type != PER_CHANNEL || operand(model, input).channel_axis >= 0);
        operation.level = validate(code, call_of(model.operands, operation));
        REQUIRE(operation.level <= RUNTIME_LEVEL);
        model.operations.push_back(operation);
    });
}

int ANeuralNetworksModel_identifyInputsAndOutputs(void *handle, uint32_t input_count, const uint32_t *inputs,
                                                  uint32_t output_count, const uint32_t *outputs) {
    CALL({
        Model &model = in_state<Model>(handle, false);
        model.inputs.assign(inputs, inputs + input_count);
        model.outputs.assign(outputs, outputs + output_count);
        std::set<uint32_t> listed;
        for (auto *edge : {&model.inputs, &model.outputs})
            for (uint32_t index : *edge) {
                REQUIRE(listed.insert(index).second);
                REQUIRE(operand(model, index).values.empty() && !model.referenced.contains(index));
            }
    });
}

int ANeuralNetworksModel_relaxComputationFloat32toFloat16(void *handle, bool allow) {
    CALL({ in_state<Model>(handle, false).relaxed = allow; });
}

int ANeuralNetworksModel_finish(void *handle) {
    CALL({
        Model &model = in_state<Model>(handle, false);
        REQUIRE(!model.operations.empty() && !model.inputs.empty() && !model.outputs.empty());
        std::set<uint32_t> known(model.inputs.begin(), model.inputs.end());
        for (uint32_t index = 0; index < model.operands.size(); index++)
            if (!model.operands[index].values.empty() || model.referenced.contains(index)) known.insert(index);
        for (const Operation &operation : model.operations) {
            for (uint32_t input : operation.inputs) REQUIRE(known.contains(input));
            for (uint32_t output : operation.outputs) REQUIRE(known.insert(output).second);
        }
        REQUIRE(known.size() == model.operands.size());
        model.finished = true;
    });
}

int ANeuralNetworksModel_getSupportedOperationsForDevices(void *handle, const Device **list, uint32_t count,
                                                          bool *flags) {
    CALL({
        const Model &model = in_state<Model>(handle, true);
        for (const Operation &operation : model.operations)
            *flags++ = supported(model, operation, device_list(list, count));
    });
}

int ANeuralNetworksCompilation_createForDevices(void *handle, const Device **list, uint32_t count, void **result) {
    CALL({
        Model &model = in_state<Model>(handle, true);
        std::vector<const Device *> chosen = device_list(list, count);
        Compilation &compilation = make<Compilation>(result, {&model});
        compilation.model = &model;
        compilation.devices = chosen;
    });
}

int ANeuralNetworksCompilation_setPreference(void *handle, int32_t preference) {
    CALL({
        in_state<Compilation>(handle, false);
        REQUIRE(preference >= 0 && preference <= 2);
        note("preference " + std::to_string(preference));
    });
}

int ANeuralNetworksCompilation_setCaching(void *handle, const char *folder, const uint8_t *token) {
    CALL({
        in_state<Compilation>(handle, false);
        struct stat found;
        REQUIRE(stat(folder, &found) == 0 && S_ISDIR(found.st_mode));
        std::ostringstream digits;
        for (int at = 0; at < 32; at++) digits << std::hex << token[at] / 16 << token[at] % 16;
        note("token " + digits.str());
        note(std::string("folder ") + folder);
    });
}

int ANeuralNetworksCompilation_finish(void *handle) {
    CALL({
        Compilation &compilation = in_state<Compilation>(handle, false);
        std::string operations = "compiled", names = "devices";
        for (const Operation &operation : compilation.model->operations) {
            REQUIRE(supported(*compilation.model, operation, compilation.devices));  // there is no fallback
            const Tensor &output = compilation.model->operands[operation.outputs[0]];
            operations += std::string(" ") + OPERATIONS.at(operation.code).name + (output.quantized() ? ":8" : "");
        }
        for (const Device *device : compilation.devices) names += " " + device->name;
        note(operations);
        note(names);
        compilation.finished = true;
    });
}

int ANeuralNetworksBurst_create(void *handle, void **result) {
    CALL({
        Compilation &compilation = in_state<Compilation>(handle, true);
        make<Burst>(result, {&compilation}).compilation = &compilation;
    });
}

int ANeuralNetworksExecution_create(void *handle, void **result) {
    CALL({
        Compilation &compilation = in_state<Compilation>(handle, true);
        make<Execution>(result, {&compilation}).compilation = &compilation;
    });
}

int ANeuralNetworksExecution_setInputFromMemory(void *handle, int32_t index, void *type, void *memory,
                                                   size_t offset, size_t length) {
    CALL({ set_buffer(handle, true, index, type, memory, offset, length); });
}

int ANeuralNetworksExecution_setOutputFromMemory(void *handle, int32_t index, void *type, void *memory,
                                                   size_t offset, size_t length) {
    CALL({ set_buffer(handle, false, index, type, memory, offset, length); });
}

int ANeuralNetworksExecution_setMeasureTiming(void *handle, bool measure) {
    CALL({
        REQUIRE(being_prepared(handle).compilation->devices.size() == 1);
        being_prepared(handle).timed = measure;
    });
}

int ANeuralNetworksExecution_burstCompute(void *handle, void *burst) {
    CALL({
        Execution &execution = alive<Execution>(handle);
        REQUIRE(alive<Burst>(burst).compilation == execution.compilation);
        execution.needs.insert((Handle *)burst);
        compute(execution);
    });
}

int ANeuralNetworksExecution_getDuration(void *handle, int32_t code, uint64_t *nanoseconds) {
    CALL({
        Execution &execution = alive<Execution>(handle);
        REQUIRE_OR(BAD_STATE, execution.computed && execution.timed);
        REQUIRE(code == 0 || code == 1);
        const Device &device = *execution.compilation->devices[0];
        *nanoseconds = code == 0 ? device.hardware_time : device.driver_time;
    });
}

void ANeuralNetworksExecution_free(void *handle) { release<Execution>(__func__, handle); }
void ANeuralNetworksBurst_free(void *handle) { release<Burst>(__func__, handle); }
void ANeuralNetworksCompilation_free(void *handle) { release<Compilation>(__func__, handle); }
void ANeuralNetworksModel_free(void *handle) { release<Model>(__func__, handle); }
void ANeuralNetworksMemory_free(void *handle) { release<Memory>(__func__, handle); }
}
