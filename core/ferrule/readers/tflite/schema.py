"""The parts of TFLite's schema that Ferrule reads, in the notation of `ferrule.readers.flatbuffer`."""

TABLES = {
    "Model": """version:u32 codes:(OperatorCode) subgraphs:(SubGraph) description:str buffers:(Buffer) _
        metadata:(Metadata) signatures:(Signature) external_files:(ExternalFile) external_buffers:(ExternalBuffer)""",
    "OperatorCode": "short_code:i8 custom_name:str version:i32=1 code:i32",
    "SubGraph": "tensors:(Tensor) inputs:(i32) outputs:(i32) operators:(Operator) name:str",
    "Buffer": "data:[u8] offset:u64 size:u64",
    "Metadata": "name:str buffer:u32",
    "ExternalFile": "name:str",
    "ExternalBuffer": "id:u32 file:u32 offset:u64 length:u64 packing:str",
    "Signature": "inputs:(TensorName) outputs:(TensorName) key:str _ subgraph:u32",
    "TensorName": "name:str index:u32",
    "Operator": """code:u32 inputs:(i32) outputs:(i32) options_type:u8 options:? custom_options:[u8] _ _
        intermediates:(i32) _ _ newer_options_type:u8 newer_options:?""",
    "Tensor": """shape:(i32) type:u8 buffer:u32 name:str quantization:Quantization is_variable:bool sparsity:Sparsity
        shape_signature:(i32) has_rank:bool _ external_buffer:u32""",
    "Quantization": "_ _ scale:[f32] zero_point:[i64] details_type:u8 details:? axis:i32",
    "Sparsity": "order:(i32) block_axes:(i32) levels:(SparseLevel)",
    "SparseLevel": "is_sparse:bool size:i32 segments_type:u8 segments:? indices_type:u8 indices:?",
}

#: The buffer of this name holds a FlatBuffer of its own, with these tables.
METADATA_NAME = "TFLITE_METADATA"
METADATA_TABLES = {
    "ModelMetadata": "name:str purpose:str version:str subgraphs:(SubGraphMetadata) author:str license:str",
    "SubGraphMetadata": "_ _ inputs:(TensorMetadata) outputs:(TensorMetadata)",
    "TensorMetadata": "_ _ _ _ steps:(ProcessUnit) _ files:(AssociatedFile)",
    "ProcessUnit": "options_type:u8 options:?",
    "AssociatedFile": "name:str _ type:i8",
}
NORMALIZATION = (1, "mean:(f32) std:(f32)")
AXIS_LABELS, VALUE_LABELS = 2, 3

BLOCKWISE = (2, "scales:i32 zero_points:i32 block_size:i32 block_shape:(i32)")
SPARSE_VECTORS = {1: "values:[i32]", 2: "values:[u16]", 3: "values:[u8]"}

#: By number. A resource is a variable or a hash table.
TYPES = """float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant
    uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2""".split()  # noqa: SIM905

#: By number.
BUILTINS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION
    LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR
    ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
    RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND
    COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
    HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE
    BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE
    STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
    STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER
    STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE
    STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
    STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
    STABLEHLO_CASE
""".split()  # noqa: SIM905

#: Custom operators whose other versions compute something else, and so count as other operators.
CUSTOM_VERSIONS = {"Landmarks2TransformMatrix": 2, "TransformLandmarks": 2, "TransformTensorBilinear": 2}

_WINDOW = "valid:bool stride_w:i32 stride_h:i32"
_DILATION = "dilation_w:i32=1 dilation_h:i32=1"
_LSTM = "activation:i8 cell_clip:f32 projection_clip:f32"

#: Added to the type numbers of the schema's second union of options.
NEWER = 256

#: The type number and the fields of each operator's options.
OPTIONS = {
    operator: options
    for operators, options in {
        "CONV_2D": (1, f"{_WINDOW} activation:i8 {_DILATION}"),
        "DEPTHWISE_CONV_2D": (2, f"{_WINDOW} _ activation:i8 {_DILATION}"),
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": (5, f"{_WINDOW} width:i32 height:i32 activation:i8"),
        "SVDF": (6, "rank:i32 activation:i8"),
        "RNN": (7, "activation:i8"),
        "FULLY_CONNECTED": (8, "activation:i8 shuffled:bool keep_dims:bool"),
        "SOFTMAX": (9, "beta:f32"),
        "CONCATENATION": (10, "axis:i32 activation:i8"),
        "ADD": (11, "activation:i8"),
        "L2_NORMALIZATION": (12, "activation:i8"),
        "LOCAL_RESPONSE_NORMALIZATION": (13, "radius:i32 bias:f32 alpha:f32 beta:f32"),
        "LSTM": (14, f"{_LSTM} basic:bool"),
        "RESIZE_BILINEAR": (15, "_ _ align_corners:bool half_pixel:bool"),
        "RESHAPE": (17, "shape:(i32)"),
        "SPACE_TO_DEPTH": (19, "block:i32"),
        "MUL": (21, "activation:i8"),
        "GATHER": (23, "axis:i32 batch_dims:i32"),
        "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": (27, "keep_dims:bool"),
        "SUB": (28, "activation:i8"),
        "DIV": (29, "activation:i8"),
        "SQUEEZE": (30, "axes:(i32)"),
        "UNIDIRECTIONAL_SEQUENCE_RNN": (31, "time_major:bool activation:i8"),
        "STRIDED_SLICE": (32, "begin:i32 end:i32 ellipsis:i32 new_axis:i32 shrink:i32 end_is_offset:bool"),
        "TRANSPOSE_CONV": (49, f"{_WINDOW} activation:i8"),
        "FAKE_QUANT": (58, "min:f32 max:f32 bits:i32 narrow:bool"),
        "PACK": (59, "_ axis:i32"),
        "ONE_HOT": (61, "axis:i32"),
        "UNPACK": (64, "_ axis:i32"),
        "BIDIRECTIONAL_SEQUENCE_LSTM": (69, f"{_LSTM} merge:bool time_major:bool=1"),
        "BIDIRECTIONAL_SEQUENCE_RNN": (70, "time_major:bool activation:i8 merge:bool"),
        "UNIDIRECTIONAL_SEQUENCE_LSTM": (71, f"{_LSTM} time_major:bool"),
        "RESIZE_NEAREST_NEIGHBOR": (74, "align_corners:bool half_pixel:bool"),
        "LEAKY_RELU": (75, "alpha:f32"),
        "MIRROR_PAD": (77, "symmetric:bool"),
        "REVERSE_SEQUENCE": (87, "time_axis:i32 batch_axis:i32"),
        "IF": (92, "then:i32 otherwise:i32"),
        "WHILE": (93, "condition:i32 body:i32"),
        "DEPTH_TO_SPACE": (94, "block:i32"),
        "BATCH_MATMUL": (101, "transpose_a:bool transpose_b:bool"),
        "CUMSUM": (102, "exclusive:bool reverse:bool"),
        "CALL_ONCE": (103, "body:i32"),
        "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL": (114, "seed:u64 second_seed:u64"),
        "CONV_3D CONV_3D_TRANSPOSE": (
            106,
            f"valid:bool stride_d:i32 stride_w:i32 stride_h:i32 activation:i8 dilation_d:i32=1 {_DILATION}",
        ),
        "HASHTABLE": (107, "id:i32"),
        "VAR_HANDLE": (111, "container:str name:str"),
        "BUCKETIZE": (115, "boundaries:[f32]"),
        "GELU": (116, "approximate:bool"),
        "STABLEHLO_COMPOSITE": (NEWER + 21, "_ body:i32"),
    }.items()
    for operator in operators.split()
}

#: The fields of an operator's options that hold the number of a subgraph.
CALLS = {
    "IF": ("then", "otherwise"),
    "WHILE": ("condition", "body"),
    "CALL_ONCE": ("body",),
    "STABLEHLO_COMPOSITE": ("body",),
}
