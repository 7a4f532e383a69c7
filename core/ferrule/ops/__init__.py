"""The op library: numpy-like functions that build the graph. Each format's reader is a table onto these."""

from contextlib import AbstractContextManager

from ferrule.kinds.base import check, check_sizes
from ferrule.ops.activations import (
    clip,
    elu,
    gelu,
    gelu_tanh,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    prelu,
    relu,
    sigmoid,
    silu,
    softplus,
)
from ferrule.ops.arithmetic import (
    argreduce,
    equal,
    erf,
    exp,
    floor,
    floor_divide,
    floor_mod,
    log,
    maximum,
    minimum,
    power,
    reduce,
    scalar_function,
    scan,
    sqrt,
    tanh,
    top_k,
    where,
)
from ferrule.ops.blockwise import (
    BlockWeights,
    block_gather,
    block_matmul,
    block_reals,
    block_weights,
    pack_codes,
    unpack_codes,
    weights_from_steps,
)
from ferrule.ops.boxes import suppress_boxes
from ferrule.ops.builder import current
from ferrule.ops.caches import cache_write, cached_attention, rotary, rotary_angles
from ferrule.ops.composites import attention, norm, rnn, softmax
from ferrule.ops.elements import gather_elements, scatter_elements
from ferrule.ops.host import box, host, host_rows, limits, subprogram
from ferrule.ops.layers import (
    channels_first,
    channels_last,
    conv,
    conv_transpose,
    matmul,
    pool,
    resize,
    split_padding,
    window_attrs,
)
from ferrule.ops.movement import (
    all_of,
    any_of,
    arange,
    concat,
    derived,
    full,
    gather_nd,
    pad,
    scatter,
    scatter_along_axis,
    scatter_nd,
    slice_axis,
    split,
    stack,
    take,
    take_along_axis,
    tile,
)
from ferrule.ops.quantization import centered, dequantize, dynamic_quantize, quantize
from ferrule.ops.recurrence import RnnOperands, custom_rnn
from ferrule.ops.sampling import sample
from ferrule.ops.spectral import dft, stft
from ferrule.ops.tensor import Tensor, elementwise, node, tensor
from ferrule.ops.validation import choice, integer, one_of, paired, with_axes, with_rank
from ferrule.ops.windows import indexed_pool


def named(name: str, operator: str) -> AbstractContextManager[None]:
    """Wrap the building of each of a model's nodes in this: it names the nodes, and any error."""
    return current().named(name, operator)
