"""The numbers of NeuralNetworksTypes.h that the backend uses."""

from enum import IntEnum

# Feature levels. Up to Android 12 they are API levels.
ANDROID_10 = 29
ANDROID_11 = 30
ANDROID_12 = 31
LEVEL_6 = 1_000_006

MAX_RANK = 4
#: `setOperandValue` copies this many bytes at most, and keeps a pointer to anything longer.
MAX_COPIED_BYTES = 128
DURATION_UNAVAILABLE = 2**64 - 1


class Type(IntEnum):
    FLOAT32 = 0
    INT32 = 1
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_FLOAT16 = 8
    TENSOR_BOOL8 = 9
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11
    TENSOR_QUANT8_ASYMM_SIGNED = 14


class Op(IntEnum):
    ADD = 0
    AVERAGE_POOL_2D = 1
    CONCATENATION = 2
    CONV_2D = 3
    DEPTHWISE_CONV_2D = 4
    DEQUANTIZE = 6
    FLOOR = 8
    FULLY_CONNECTED = 9
    LOGISTIC = 14
    MAX_POOL_2D = 17
    MUL = 18
    RELU = 19
    RELU1 = 20
    RELU6 = 21
    RESHAPE = 22
    RESIZE_BILINEAR = 23
    SOFTMAX = 25
    TANH = 28
    DIV = 30
    MEAN = 31
    PAD = 32
    STRIDED_SLICE = 35
    SUB = 36
    TRANSPOSE = 37
    ABS = 38
    ARGMAX = 39
    ARGMIN = 40
    CAST = 45
    EQUAL = 48
    EXP = 49
    GATHER = 51
    GROUPED_CONV_2D = 55
    LESS = 58
    LESS_EQUAL = 59
    LOG = 60
    LOGICAL_AND = 61
    LOGICAL_NOT = 62
    LOGICAL_OR = 63
    LOG_SOFTMAX = 64
    MAXIMUM = 65
    MINIMUM = 66
    NEG = 67
    NOT_EQUAL = 68
    PAD_V2 = 69
    POW = 70
    PRELU = 71
    QUANTIZE = 72
    REDUCE_MAX = 77
    REDUCE_MIN = 78
    REDUCE_PROD = 79
    REDUCE_SUM = 80
    SELECT = 84
    SIN = 85
    SLICE = 86
    SQRT = 88
    TILE = 89
    TOPK_V2 = 90
    TRANSPOSE_CONV_2D = 91
    RESIZE_NEAREST_NEIGHBOR = 94
    ELU = 98
    HARD_SWISH = 99
    BATCH_MATMUL = 102


class Fuse(IntEnum):
    NONE = 0
    RELU = 1
    RELU1 = 2
    RELU6 = 3


class Preference(IntEnum):
    LOW_POWER = 0
    FAST_SINGLE_ANSWER = 1
    SUSTAINED_SPEED = 2


class DeviceType(IntEnum):
    CPU = 2
    GPU = 3
    ACCELERATOR = 4


class Duration(IntEnum):
    ON_HARDWARE = 0
    IN_DRIVER = 1


#: The name and the meaning of each result code but success.
RESULTS = {
    1: ("OUT_OF_MEMORY", "there is not enough memory"),
    2: ("INCOMPLETE", "the work was not completed"),
    3: ("UNEXPECTED_NULL", "an argument was null"),
    4: ("BAD_DATA", "the arguments or the model were rejected"),
    5: ("OP_FAILED", "the driver failed to compile or run the model"),
    6: ("BAD_STATE", "an object was in the wrong state"),
    7: ("UNMAPPABLE", "memory could not be mapped"),
    8: ("OUTPUT_INSUFFICIENT_SIZE", "an output was larger than its buffer"),
    9: ("UNAVAILABLE_DEVICE", "the device is not available"),
    10: ("MISSED_DEADLINE_TRANSIENT", "a deadline was missed, and a later try may meet it"),
    11: ("MISSED_DEADLINE_PERSISTENT", "a deadline was missed, and will be again"),
    12: ("RESOURCE_EXHAUSTED_TRANSIENT", "the driver is short of resources, and a later try may succeed"),
    13: ("RESOURCE_EXHAUSTED_PERSISTENT", "the model needs more resources than the driver has"),
    14: ("DEAD_OBJECT", "the driver's process died"),
}
