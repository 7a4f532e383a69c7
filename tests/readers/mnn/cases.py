"""One or more small models for each operator."""

import numpy as np

from tests.readers.mnn.building import Fed, Graph, blob, ints, normal, random, single

CASES = []
I32, F32 = np.int32, np.float32


def x(*shape, layout="NCHW"):
    return Fed(normal(*shape), layout)


def packed(*shape):
    return x(*shape, layout="NC4HW4")


def whole(*shape, low=-9, high=9):
    return Fed(random.integers(low, high, shape).astype(I32))


def case(operator, *arguments, **more):
    CASES.append((operator, single(operator, *arguments, **more)))


for function in "ABS NEG FLOOR CEIL SQUARE EXP SIN COS ATAN BNLL SINH ASINH SIGN COSH ERF ERFC EXPM1".split():  # noqa: SIM905
    case("UnaryOp", [x(16)], UnaryOp={"opType": function})
for function in ("SIGMOID", "TANH", "HARDSWISH", "GELU", "GELU_STANDARD", "SILU"):
    case("UnaryOp", [Fed(normal(16) * 3)], UnaryOp={"opType": function})
for function in ("SQRT", "RSQRT", "LOG", "TAN", "ASIN", "ACOS", "RECIPROCAL", "LOG1P", "ATANH", "ERFINV"):
    case("UnaryOp", [Fed(random.uniform(0.05, 0.95, 16).astype(F32))], UnaryOp={"opType": function})
case("UnaryOp", [Fed(F32([1, 2, 9]))], UnaryOp={"opType": "ACOSH"})
case("UnaryOp", [Fed(F32([0.5, 1.5, 2.5, -2.5, 0.49999997]))], UnaryOp={"opType": "ROUND"})
for function in (
    "ADD",
    "SUB",
    "MUL",
    "REALDIV",
    "MINIMUM",
    "MAXIMUM",
    "FLOORDIV",
    "SquaredDifference",
    "FLOORMOD",
    "MOD",
):
    case("BinaryOp", [x(2, 1, 4), x(3, 1)], BinaryOp={"opType": function})
    case("BinaryOp", [whole(3, 7), whole(7, low=1)], BinaryOp={"opType": function})
for function in ("GREATER", "GREATER_EQUAL", "LESS", "EQUAL", "LESS_EQUAL", "NOTEQUAL", "LOGICALOR", "LOGICALXOR"):
    case("BinaryOp", [whole(20, low=0, high=2), whole(20, low=0, high=2)], BinaryOp={"opType": function})
for function in ("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "LEFTSHIFT", "RIGHTSHIFT"):
    case("BinaryOp", [whole(9, low=0, high=99), whole(9, low=0)], BinaryOp={"opType": function})
case("BinaryOp", [Fed(np.abs(normal(9))), x(9)], BinaryOp={"opType": "POW"})
case("BinaryOp", [x(9), x(9)], BinaryOp={"opType": "ATAN2", "activationType": 1})
for function in ("PROD", "SUM", "MAXIMUM", "SUB"):
    case("Eltwise", [packed(1, 3, 2, 2) for _ in range(3)], Eltwise={"type": function})
case("Select", [whole(6, low=0, high=2), x(6), x(6)])
case("Sigmoid", [x(9)])
case("TanH", [x(9)])
case("ReLU", [x(9)], Relu={"slope": 0.2})
case("ReLU6", [x(9)], Relu6={"minValue": -0.5, "maxValue": 0.25})
case("PReLU", [packed(2, 3, 2, 2)], PRelu={"slopeCount": 3, "slope": normal(3)})
case("ELU", [x(9)], ELU={"alpha": 0.7})
case("Selu", [x(9)], Selu={"alpha": 1.6, "scale": 1.05})
case("Threshold", [x(9)], ELU={"alpha": 0.2})
case("Cast", [Fed(normal(9) * 5)], CastParam={"dstT": "DT_INT64"})
case("Cast", [whole(9, low=-1, high=3)], CastParam={"dstT": "DT_BOOL"})

window = {"kernelX": 2, "kernelY": 3, "strideY": 2, "padX": 1, "outputCount": 4, "inputCount": 3}
case("Convolution", [packed(1, 3, 6, 5), x(4, 3, 3, 2), x(4)], Convolution2D={"common": window})
case("Deconvolution", [packed(1, 3, 3, 4), x(3, 4, 3, 2), x(4)], Convolution2D={"common": window})
in_3d = {"kernels": [2, 3, 2], "strides": [1, 2, 1], "dilates": [1, 1, 1], "pads": [1, 0, 1], "outputCount": 3}
layer = {"common": {**in_3d, "inputCount": 2}, "weight": normal(72), "bias": normal(3)}
case("Convolution3D", [packed(1, 2, 3, 5, 4)], Convolution3D=layer)
case("ConvTranspose3D", [packed(1, 2, 3, 2, 4)], Convolution3D=layer)
for kind in ("MAXPOOL", "AVEPOOL"):
    case("Pooling", [packed(2, 3, 4, 5)], Pool={"isGlobal": True, "type": kind})
    case("Pooling", [packed(1, 3, 4, 5)], Pool={"kernelX": 7, "kernelY": 7, "strideX": 1, "strideY": 1, "type": kind})
    case("Pooling3D", [packed(1, 3, 4, 5)], Pool3D={"isGlobal": True, "type": kind})
    pool = {"kernels": [2, 2, 3], "strides": [1, 2, 1], "pads": [1, 0, 1], "type": kind}
    case("Pooling3D", [packed(1, 2, 3, 4, 5)], Pool3D=pool)
case("Interp", [packed(1, 2, 3, 4), F32([1, 1, 1.5, 2])], Interp={"resizeType": 2, "ctm": "HalfPixels"})
case("Interp", [packed(1, 2, 3, 4), Fed(ints(5, 7))], Interp={"resizeType": 2, "halfPixelCenters": True})
case("Interp", [packed(1, 2, 3, 4)], Interp={"resizeType": 3, "widthScale": 2.0, "heightScale": 1.5})
case("Interp", [x(1, 3, 4, 2, layout="NHWC"), ints(6, 8)], Interp={"resizeType": 1})
case("Resize", [packed(1, 2, 3, 4)], Resize={"xScale": 2.0, "yScale": 1.5})
for border in ("ZEROS", "CLAMP"):
    case("GridSample", [packed(1, 2, 4, 5), x(1, 3, 3, 2)], GridSample={"paddingMode": border})
for method in ("BILINEAR", "NEAREST"):
    case(
        "CropAndResize",
        [
            Fed(normal(2, 6, 7, 3), "NHWC"),
            np.float32([[0.1, 0.2, 0.8, 0.7], [-0.2, 0.3, 0.9, 1.2]]),
            ints(1, 0),
            ints(3, 4),
        ],
        CropAndResize={"method": method, "extrapolationValue": 2},
    )
case(
    "ROIPooling",
    [packed(2, 3, 9, 11), Fed(F32([[1, 2, 2, 15, 12], [0, 0, 5, 9, 16]]))],
    RoiParameters={"pooledWidth": 3, "pooledHeight": 2, "spatialScale": 0.5},
)
case("Crop", [packed(1, 3, 6, 7), packed(1, 3, 4, 4)], Crop={"offset": [1, 2]})
for layout, shape in (("NCHW", (2, 8, 2, 4)), ("NHWC", (4, 2, 4, 8))):
    for mode in ("DCR", "CRD"):
        case("DepthToSpace", [x(*shape, layout=layout)], DepthSpaceParam={"blockSize": 2, "mode": mode})
    case("SpaceToDepth", [x(*shape, layout=layout)], DepthSpaceParam={"blockSize": 2})
regions = Fed(F32([[0.5, 1, 4, 3], [2, 0, 5, 5]]))
aligned = {"pooledWidth": 2, "pooledHeight": 3, "spatialScale": 0.9, "samplingRatio": 2, "aligned": True}
case("ROIAlign", [packed(2, 3, 6, 6), regions, Fed(ints(1, 0))], RoiParameters=aligned)
case("Stft", [x(2, 40, 1), I32(5), normal(16)], StftParam={})
corners = np.tile(random.random((30, 2), F32), 2) + F32([0, 0, 0.5, 0.5])
detector = {"maxDetections": 5, "maxClassesPerDetection": 1, "nmsScoreThreshold": 0.25, "iouThreshold": 0.5}
detector |= {"numClasses": 3, "centerSizeEncoding": [10, 8, 5, 4]}
tensors = [x(1, 30, 4), Fed(random.random((1, 30, 4), F32)), corners]
case("DetectionPostProcess", tensors, 4, DetectionPostProcessParam=detector)
anchors = {"minSizes": [9], "maxSizes": [20], "aspectRatios": [2, 3], "variances": [0.1, 0.1, 0.2, 0.2], "flip": True}
case("PriorBox", [packed(1, 4, 3, 2), packed(1, 3, 30, 40)], PriorBox={**anchors, "offset": 0.5, "clip": True})
priors = Fed(np.stack([corners, np.full_like(corners, 0.2)]).reshape(1, 2, 120, 1), "NC4HW4")
tensors = [packed(1, 120, 1, 1), packed(1, 90, 1, 1), priors, packed(1, 60, 1, 1), packed(1, 120, 1, 1)]
detector = {"classCount": 3, "nmsThresholdold": 0.4, "keepTopK": 7, "confidenceThreshold": 0.3}
case("DetectionOutput", tensors[:3], DetectionOutput=detector)
case("DetectionOutput", tensors, DetectionOutput=detector)
case("NonMaxSuppressionV2", [Fed(corners), Fed(random.random(30, F32)), I32(25), F32(0.3), F32(0.2)])

case("MatMul", [x(4, 3), x(5, 4), x(5)], MatMul={"transposeA": True, "transposeB": True})
case("BatchMatMul", [x(2, 3, 4), x(2, 5, 4)], BatchMatMulParam={"adjY": True})
case("Det", [x(2, 3, 3)])
dense = {"outputCount": 4, "biasTerm": 1, "weight": normal(48), "bias": normal(4), "axis": 1}
case("InnerProduct", [x(1, 12)], InnerProduct=dense)
case("Softmax", [packed(2, 5, 3, 2)], Axis={"axis": 1})
case("Scale", [packed(2, 3, 2, 2)], Scale={"channels": 3, "scaleData": normal(3), "biasData": normal(3)})
affine = {"gamma": normal(12), "beta": normal(12), "epsilon": 1e-3}
case("LayerNorm", [x(2, 3, 4)], LayerNorm={"axis": [-2, -1], **affine})
case("LayerNorm", [x(2, 12)], LayerNorm={"axis": [-1], "useRMSNorm": True, **affine})
case("LayerNorm", [x(2, 4, 3)], LayerNorm={"axis": [-1], "group": 2, "epsilon": 1e-3})
case("Attention", [x(1, 3, 4, 16), x(1, 3, 2, 16), x(1, 3, 2, 16), x(1, 1, 3, 3)], AttentionParam={"output_c4": False})
case(
    "RoPE",
    [packed(3, 32, 1, 1), packed(3, 16, 1, 1), x(1, 3, 1, 8), x(1, 3, 1, 8)],
    count=2,
    RoPEParam={"rope_cut_head_dim": 8, "num_head": 2, "kv_num_head": 1, "head_dim": 16},
)
case("LRN", [packed(1, 7, 2, 2)], LRN={"localSize": 3, "alpha": 0.5, "beta": 0.7, "bias": 1.5})
case("Normalize", [packed(1, 3, 2, 2)], Normalize={"eps": 1e-3, "scale": normal(3)})
case("CosineSimilarity", [x(2, 5, 3), x(2, 5, 3), I32(1)])
case(
    "LSTM",
    [x(4, 2, 3), normal(2, 20, 3), normal(2, 20, 5), normal(2, 20), x(2, 2, 5), x(2, 2, 5)],
    3,
    LSTM={"outputCount": 5},
)
case("RNN", [x(4, 2, 3), normal(1, 5, 3), normal(1, 5, 5), normal(1, 5)], 2, LSTM={"outputCount": 5})
gru = [x(4, 1, 3), normal(8, 10), normal(1, 10), normal(8, 5), normal(1, 5), normal(1, 15)]
for linear in (False, True):
    case("RNNSequenceGRU", gru, 2, RNNParam={"numUnits": 5, "keepAllOutputs": True, "linearBeforeReset": linear})

case("Identity", [x(2), whole(3)], 2)
for source in ("NCHW", "NHWC", "NC4HW4"):
    for target in ("NCHW", "NHWC", "NC4HW4"):
        case("ConvertTensor", [x(2, 3, 4, 5, layout=source)], TensorConvertInfo={"dest": target})
for layout in ("NCHW", "NHWC"):
    case("Reshape", [packed(2, 3, 4, 5), ints(2, 6, -1, 2)], Reshape={"dimType": layout})
    case("Reshape", [packed(2, 3, 4, 5)], Reshape={"dims": [0, -1, 1, 2], "dimType": layout})
    case("Shape", [packed(2, 3, 4, 5)], layout=layout)
case("Flatten", [x(2, 3, 4)], Flatten={"axis": 2})
case("Flatten", [x(2, 3, 4)], Flatten={"axis": 1, "endAxis": -1})
case("Squeeze", [x(1, 2, 1)], SqueezeParam={})
case("Unsqueeze", [x(2, 3), ints(0, -1)], SqueezeParam={})
case("ExpandDims", [x(2, 3)], ExpandDims={"axis": -2})
case("Permute", [packed(2, 3, 4, 5)], Permute={"dims": [0, 2, 3, 1]})
case("Transpose", [x(2, 3, 4), ints(2, 0, 1)])
case("Concat", [packed(1, 3, 2, 2), packed(1, 2, 2, 2)], Axis={"axis": 1})
case("Pack", [x(2, 3), x(2, 3)], PackParam={"axis": -1})
case("Unpack", [x(3, 2)], 2, Axis={"axis": 1})
for source, points in (("CAFFE", [1, 4]), ("ONNX", [1, -1, 2]), ("TENSORFLOW", [3]), ("TORCH", [2])):
    case("Slice", [x(2, 6)], 3, Slice={"axis": -1, "slicePoints": points, "sourceType": source})
case("SliceTf", [x(4, 5), ints(1, 2), ints(-1, 2)])
case("StridedSlice", [x(5, 4, 6), ints(4, 1), ints(0, 9), ints(-2, 1)], StridedSliceParam={"shrinkAxisMask": 2})
case("StridedSlice", [x(5, 6), ints(1), ints(2**31 - 1), ints(-1), ints(2)], StridedSliceParam={"fromType": 1})
case("StridedSlice", [x(5, 4), ints(1, 0), ints(5, 2), ints(2, 1), x(2, 2)], StridedSliceParam={})
for mode in ("REFLECT", "SYMMETRIC", "EDGE"):
    case("Padding", [x(2, 3), ints(1, 0, 2, 1)], PadParam={"mode": mode})
case("Padding", [x(2, 3), ints(1, 0, 2, 1), F32(7)], PadParam={})
case("Tile", [x(2, 3), ints(2, 3)])
case("BroadcastTo", [x(3, 1), ints(2, 1, 4)])
case("Reverse", [x(2, 3), I32(1)])

case("Gather", [x(4, 3), whole(2, 2, low=0, high=4)])
case("GatherV2", [x(2, 5, 3), whole(4, low=0, high=5), I32(1)])
case("GatherND", [x(3, 3, 2), whole(4, 2, low=0, high=3)])
case("GatherElements", [x(3, 4), whole(3, 2, low=0, high=4), I32(1)])
case("ScatterNd", [Fed(ints(1, 3).reshape(2, 1)), x(2, 2), ints(4, 2)])
case("ScatterElements", [x(2, 4), Fed(ints(1, 1, 3, 0).reshape(2, 2)), x(2, 2), I32(1)], BinaryOp={"opType": "ADD"})
case("OneHot", [Fed(ints(0, 2, 1)), I32(4), F32(4), F32(1)], OneHotParam={"axis": 0})
case("ReverseSequence", [x(4, 2, 3), Fed(ints(3, 1))], ReverseSequenceParam={"seqDim": 0, "batchDim": 1})
case("MatrixBandPart", [x(2, 4, 5), I32(1), I32(-1)])
case("UnravelIndex", [Fed(ints(22, 41, 5)), ints(7, 6)])
case("Where", [whole(3, 4, low=0, high=2)], Extra={})
case("Unique", [Fed(ints(5, 1, 5, 3, 1))], 4)

for function in ("SUM", "MEAN", "MAXIMUM", "MINIMUM", "PROD"):
    case(
        "Reduction", [x(2, 3, 4)], ReductionParam={"operation": function, "dim": [0, -1], "keepDims": function == "SUM"}
    )
for function in ("ANY", "ALL"):
    case("Reduction", [whole(9, 2, low=0, high=2), ints(1)], ReductionParam={"operation": function})
case("ArgMax", [x(3, 5)], ArgMax={"axis": 1, "topK": 1})
case("ArgMin", [x(3, 5)], ArgMax={"axis": 0, "topK": 1})
case("TopKV2", [x(3, 9), I32(4)], 2, TopKV2={"largest": False})
case("CumSum", [x(3, 4), I32(1)], CumSum={"exclusive": True, "reverse": True})

case("CumProd", [x(3, 4)], Axis={"axis": 1})
case("CastLike", [whole(3), x(1)])
case("TrainableParam", [], Blob=blob(normal(3)))
CASES[-1][1].apply("BinaryOp", [0, x(3)], BinaryOp={})
case("Rank", [x(2, 3)])
case("Size", [x(2, 3)])
case("Fill", [Fed(ints(2, 3)), x()])
case("ZerosLike", [x(2, 3)])
case("Range", [Fed(I32(9)), Fed(I32(-1)), I32(-3)], Range={"Tidx": "DT_INT32"})
case("LinSpace", [x(), x(), I32(5)])

graph = Graph()
handle, flow = graph.apply(
    "TensorArray", [I32(3)], 2, TensorArray={"identical_element_shapes": True, "element_shape": [2]}
)
(flow,) = graph.apply("TensorArrayScatter", [handle, ints(2, 0, 1), x(3, 2), flow], TensorArray={})
(flow,) = graph.apply("TensorArrayWrite", [handle, I32(1), x(2), flow], TensorArray={})
(item,) = graph.apply("TensorArrayRead", [handle, I32(2), flow], TensorArray={})
(rows,) = graph.apply("TensorArrayGather", [handle, ints(1, 0), flow], TensorArray={"element_shape": [2]})
graph.apply("Identity", [item, rows, *graph.apply("TensorArraySize", [handle, flow], TensorArray={})], 3)
CASES.append(("TensorArray", graph))
