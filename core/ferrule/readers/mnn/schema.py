"""The parts of MNN's schema that Ferrule reads, in the notation of `ferrule.readers.flatbuffer`."""

#: Layouts. NC4HW4 is a way to pack NCHW in memory, so a tensor with that tag has the axes of NCHW.
NCHW, NHWC, NC4HW4 = range(3)
#: Ways to pad a convolution.
EXPLICIT, VALID, SAME = range(3)
#: The frameworks that a model can come from.
CAFFE, TENSORFLOW, TFLITE, ONNX, TORCH = range(5)

#: By number. MNN computes in 32 bits, and holds booleans as int32.
FLOAT, BOOL, BFLOAT16, HALF = 1, 10, 14, 19
DTYPES = {
    **dict.fromkeys((FLOAT, 2, BFLOAT16, HALF), "float32"),
    **dict.fromkeys((3, 9, BOOL, 13), "int32"),
    **dict.fromkeys((4, 12), "uint8"),
    **dict.fromkeys((6, 11), "int8"),
}

_BLOB = "dims:(i32) layout:i8 dtype:i32=1 uint8:[u8] int8:[i8] int32:[i32] int64:[i64] float32:[f32] _ external:(i64)"
_QUANTIZED = """weight:[i8] bias:[i32] scale:[f32] tensor_scale:[f32] _ _ zero_point:i8 output_zero_point:i8
    lowest:i8=-128 highest:i8=127 _ output_dtype:i32=6 float_zero_point:[f32]"""
_NORM = "axes:(i32) epsilon:f32 scale:[f32] bias:[f32] groups:i32=1 external:(i64) rms:bool"

TABLES = {
    "Net": """business_code:str descriptions:(TensorDescription) about:About operators:(Operator) outputs:(str) _ _
        tensors:(str) _ usage:i8 subgraphs:(SubGraph)""",
    "About": "_ _ version:str",
    "SubGraph": """name:str inputs:(i32) outputs:(i32) tensors:(str) operators:(Operator)
        descriptions:(TensorDescription)""",
    "Operator": "inputs:(i32) options_type:u8 options:? name:str outputs:(i32) type:i32 layout:i8=1 external_file:str",
    "TensorDescription": "_ index:i32 _ _ steps:Steps",
    "Steps": "scale:f32 zero:f32 lowest:f32=-128 highest:f32=127 dtype:i32",
    "Blob": _BLOB,
    "Norm": _NORM,
    "Names": "names:(str)",
    "Quantized": _QUANTIZED,
    "Window": """pad_x:i32 pad_y:i32 kernel_x:i32=1 kernel_y:i32=1 stride_x:i32=1 stride_y:i32=1 dilation_x:i32=1
        dilation_y:i32=1 padding:i8 groups:i32=1 outputs:i32 _ relu:bool relu6:bool pads:(i32) output_pads:(i32)
        has_output_shape:bool""",
    "Window3D": """dilations:(i32) strides:(i32) kernel:(i32) pads:(i32) padding:i8 _ outputs:i32 relu:bool relu6:bool
        groups:i32=1 output_pads:(i32)""",
    "Packed": """buffer:[u8] scales:[f32] encoding:i32 _ factor:f32 input_scale:f32 output_scale:f32 _ lowest:i32
        offset_count:i32 ignores_factor:bool wide_shape:bool size:u32 positions:[u32] half_scales:[u16]
        scales_are_half:bool""",
}

# Runs of operators, by the number of the first.
_OPERATORS = {
    0: """AbsVal QuantizedAdd ArgMax AsString InstanceNorm BatchToSpaceND Copy BinaryOp Bnll Cast Concat Const
        Convolution ConvolutionDepthwise Crop CropAndResize ImageProcess Deconvolution DeconvolutionDepthwise
        Dequantize DetectionOutput Dropout Eltwise ELU Unique Exp ExpandDims Fill Flatten Im2Col Gather GatherV2 Im2Seq
        InnerProduct Input Interp Log LRN LSTM MatMul MoE NonMaxSuppression NonMaxSuppressionV2 Normalize Pack Padding
        Permute Pooling Power PReLU PriorBox Proposal QuantizedAvgPool QuantizedBiasAdd QuantizedConcat
        QuantizedDepthwiseConv2D QuantizedLogistic RasterAndInterpolate QuantizedMaxPool Texture RasterDiff
        QuantizedReshape QuantizedSoftmax QuantizeMaxMin QuantizeV2 Range Rank ReduceJoin Reduction ReLU ReLU6
        RequantizationRange Requantize Reshape Resize RNN ROIPooling Scale Selu Seq2Out Shape Sigmoid Size Slice
        SliceTf Softmax SpaceToBatchND SpatialProduct Col2Im Segment Squeeze StridedSlice CastLike StringSplit
        StringToNumber TanH TfQuantizedConv2D Threshold Tile TopKV2 Transpose UnaryOp Unpack Where Moments
        RNNSequenceGRU BatchMatMul Unsqueeze CosineSimilarity DepthToSpace SpaceToDepth ReverseSequence Pooling3D
        Convolution3D MatrixBandPart GatherND DetectionPostProcess UnravelIndex ScatterNd OneHot BroadcastTo Dilation2D
        Interp3D""",
    128: """Raster ConvertTensor ArgMin LinSpace RandomUniform TensorArray TensorArraySize TensorArrayRead
        TensorArrayWrite TensorArrayGather TensorArrayScatter TensorArraySplit TensorArrayConcat LSTMBlockCell Reverse
        ROIAlign RandomNormal TensorArrayInsert TensorArrayErase EyeLike CumSum Det CumProd ScatterElements
        GatherElements Svd Histogram DynamicQuant Stft""",
    256: """Plugin Select ZerosLike Broastcast SetDiff1D ReluGrad Identity PoolGrad SoftmaxGrad Conv2DBackPropFilter
        TrainableParam BatchNorm ConvTranspose3D ZeroGrad""",
    299: """Attention FmhaV2 Fmhca SeqLen2Spatial SplitGeLU GroupNorm LinearAttention RoPE FusedLinear GatedRMSNorm""",
    512: "Extra ConvInt8 Int8ToFloat DepthwiseConvInt8",
    517: "FloatToInt8 EltwiseInt8",
    600: "While If",
    603: "LayerNorm GridSample",
}
OPERATOR_NAMES = {
    number: name for first, names in _OPERATORS.items() for number, name in enumerate(names.split(), first)
}

CONVOLUTIONS = "Convolution ConvolutionDepthwise Deconvolution DeconvolutionDepthwise ConvInt8 DepthwiseConvInt8"
CONVOLUTIONS_3D = "Convolution3D ConvTranspose3D"

#: The type number and the fields of each operator's options.
OPTIONS = {
    operator: options
    for operators, options in {
        "ArgMax ArgMin": (2, "with_values:i32 count:i32 axis:i32 thresholded:i32"),
        "Concat Softmax Gather GatherV2 GatherND Unpack BroadcastTo CumProd": (4, "axis:i32"),
        "InstanceNorm": (5, "_ scale:[f32] _ _ bias:[f32] _ _ epsilon:f32=0.001"),
        "BinaryOp ScatterNd ScatterElements": (6, "function:i32 _ activation:i32"),
        "Const TrainableParam": (7, _BLOB),
        "Cast": (8, "_ dtype:i32"),
        f"{CONVOLUTIONS} Im2Col Col2Im": (
            9,
            "window:Window weight:[f32] bias:[f32] packed:Packed quantized:Quantized _ external:(i64)",
        ),
        "Crop": (10, "axis:i32=2 offsets:(i32)"),
        "CropAndResize": (11, "outside:f32 nearest:bool"),
        "DetectionOutput": (13, "classes:i32 max_overlap:f32 _ most:i32 min_score:f32 _ _ _ _ min_objectness:f32=0.01"),
        "Eltwise": (14, "function:i8 factors:(f32)"),
        "ExpandDims": (15, "_ _ axis:i32"),
        "Flatten": (17, "axis:i32 last_axis:i32"),
        "InnerProduct": (20, "outputs:i32 _ _ weight:[f32] bias:[f32]"),
        "Input": (21, "dims:(i32) dtype:i32=1 layout:i8=2"),
        "Interp": (
            22,
            """scale_x:f32 scale_y:f32 width:i32 height:i32 mode:i32 align_corners:bool half_pixel:bool _ _ _
            coordinates:i8 scale_z:f32 depth:i32""",
        ),
        "LRN": (23, "within_channel:i32 size:i32 alpha:f32 beta:f32 bias:f32=1"),
        "MatMul": (25, "_ transpose_a:bool transpose_b:bool"),
        "Normalize": (27, "across_space:i32 _ epsilon:f32 scale:[f32]"),
        "Pack": (28, "_ axis:i32"),
        "Permute": (29, "axes:(i32)"),
        "Pooling": (
            31,
            """pad_x:i32 pad_y:i32 is_global:bool kernel_x:i32 kernel_y:i32 stride_x:i32 stride_y:i32 average:bool
            padding:i8 _ ceil:bool=1 pads:(i32) counting:i8""",
        ),
        "PReLU": (32, "_ slope:[f32]"),
        "PriorBox": (
            33,
            """small_sizes:(f32) large_sizes:(f32) ratios:(f32) variances:(f32) flip:bool clip:bool width:i32 height:i32
            step_x:i32 step_y:i32 offset:f32""",
        ),
        "Reduction": (50, "function:i8 axes:(i32) _ keep_dims:bool"),
        "ReLU": (51, "slope:f32"),
        "ReLU6": (52, "low:f32 high:f32=6"),
        "Reshape": (55, "dims:(i32) layout:i8"),
        "Resize": (56, "scale_x:f32 scale_y:f32"),
        "ROIAlign ROIPooling": (57, "width:i32 height:i32 scale:f32 samples:i32=-1 aligned:bool average:bool=1"),
        "Scale": (58, "_ scale:[f32] bias:[f32] external:(i64)"),
        "Selu": (59, "scale:f32 alpha:f32"),
        "Slice": (61, "axis:i32 points:(i32) source:i8"),
        "SpaceToBatchND BatchToSpaceND": (63, "blocks:Blob pads:Blob"),
        "Squeeze Unsqueeze": (64, "axes:(i32)"),
        "StridedSlice": (65, "_ _ begin:i32 end:i32 ellipsis:i32 new_axis:i32 shrink:i32 by_axes:i32"),
        "ConvertTensor": (66, "_ layout:i8"),
        "TopKV2": (68, "_ _ largest:bool=1"),
        "UnaryOp": (70, "function:i32"),
        "Moments": (71, "axes:(i32) keep_dims:bool=1"),
        "RNNSequenceGRU": (72, "hidden:i32 both_ways:bool linear_before_reset:bool every_step:bool"),
        "BatchMatMul": (73, "transpose_a:bool transpose_b:bool"),
        "FloatToInt8 Int8ToFloat": (74, _QUANTIZED),
        "DepthToSpace SpaceToDepth": (75, "block:i32 channels_outermost:bool"),
        "EltwiseInt8": (76, "_ first:Quantized second:Quantized output:Quantized"),
        "ReverseSequence": (77, "batch_axis:i32 time_axis:i32"),
        "Where": (78, ""),
        "Pooling3D": (79, "strides:(i32) kernel:(i32) pads:(i32) average:bool padding:i8 is_global:bool"),
        CONVOLUTIONS_3D: (80, "window:Window3D weight:[f32] bias:[f32] external:(i64)"),
        "ELU Threshold": (81, "alpha:f32"),
        "DetectionPostProcess": (
            82,
            """most:i32 classes_per_box:i32 most_per_class:i32 min_score:f32 max_overlap:f32 classes:i32 by_class:bool
            scales:(f32)""",
        ),
        "OneHot": (83, "_ axis:i32=-1"),
        "Padding": (84, "mode:u8"),
        "While": (85, "condition:str body:str inputs:(Names) outputs:(str) updates:(Names)"),
        "If": (86, "then:str otherwise:str inputs:(Names) outputs:(Names)"),
        "RandomUniform RandomNormal": (87, "seed:u32 second_seed:u32 _ low:f32 high:f32=1"),
        "LayerNorm": (88, _NORM),
        "TensorArraySplit TensorArrayConcat": (89, "_ _ _ _ axis:i32 keep_dims:bool=1 new_axis:bool"),
        "GridSample": (91, "mode:u8 border:u8 align_corners:bool backward:bool"),
        "CumSum": (94, "exclusive:bool reverse:bool"),
        "GroupNorm": (95, "_ epsilon:f32 scale:[f32] bias:[f32] groups:i32=1 swish:i32 external:(i64)"),
        "Attention": (98, "keeps_cache:bool=1 _ _ shared_layer:i32=-1 _ gives_rows:bool scale:f32"),
        "Stft": (99, "_ _ onesided:bool=1"),
        "Shape": (101, "has_start:bool start:i32 has_end:bool end:i32"),
        "RoPE": (102, "turned:i32 heads:i32 key_heads:i32 depth:i32 query_norm:Norm key_norm:Norm"),
    }.items()
    for operator in operators.split()
}

#: The fields of an operator's options that hold the name of a subgraph.
CALLS = {"If": ("then", "otherwise"), "While": ("condition", "body")}
