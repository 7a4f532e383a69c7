"""Weights in blocks, read as floats. They lie on the device as the model has them, so a tied table is held once."""

from __future__ import annotations

import math

from ferrule.plugin import BlockWeights, Node, Value
from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, literal
from ferrule_opencl.compiler.rewrites import JoinedConstant

#: As a float's bits, this is 2**23, to which a code in the low bits simply adds. Converting one takes GPUs far longer.
_CARRIER_BITS, _CARRIER = "0x4b000000u", 2**23


class BlockReader:
    """Reads the weights of one node in one kernel."""

    def __init__(self, kernel: Kernel, node: Node) -> None:
        self._kernel = kernel
        weights = BlockWeights.of(node)
        self._attrs = weights.attrs
        self.rows, self.depth = weights.shape
        self._tensors = weights.mapped(self._tensor_of)
        self._row_bytes = self.depth * self._attrs.bits // 8
        #: How many neighbours `chunk` reads: whole words of codes, unless the rows are not made of those.
        self.chunk_length = math.gcd(max(8, 32 // math.gcd(32, self._attrs.bits)), self.depth)

    def _tensor_of(self, piece: Value) -> DeviceTensor:
        if piece.dtype.itemsize != 2:
            return self._kernel.step.storage.tensor(piece)
        key = ("as float32", piece)
        if key not in self._kernel.constants:
            self._kernel.constants[key] = JoinedConstant(FLOAT32, piece.shape, piece.data, sources=(piece,))
        return self._kernel.step.storage.tensor(self._kernel.constants[key])

    def chunk(self, row: str, number: str) -> list[str]:
        """The weights of a row from `number * chunk_length` on."""
        kernel, bits, length = self._kernel, self._attrs.bits, self.chunk_length
        chunk_bytes = length * bits // 8
        start = kernel.index(f"{row} * {self._row_bytes} + {number} * {chunk_bytes}")
        unit_bytes = 4 if chunk_bytes % 4 == 0 else 1
        units = [self._unit(f"{start} + {at}", unit_bytes) for at in range(0, chunk_bytes, unit_bytes)]
        codes = [_code_in(units, 8 * unit_bytes, place * bits, bits) for place in range(length)]
        in_one_block = math.gcd(length, self._attrs.block)
        weights = []
        for first in range(0, length, in_one_block):
            position = f"{number} * {length} + {first}"
            weights += self._reals(codes[first : first + in_one_block], row, position)
        return weights

    def element(self, row: str, position: str) -> str:
        kernel, bits = self._kernel, self._attrs.bits
        bit = kernel.let("long", f"(long)({position}) * {bits}")
        byte = kernel.let("int", f"{bit} / 8")
        stream = self._unit(f"{row} * {self._row_bytes} + {byte}", 1)
        if 8 % bits:
            following = self._unit(f"{row} * {self._row_bytes} + min({byte} + 1, {self._row_bytes - 1})", 1)
            stream = f"({stream} | {following} << 8)"
        (weight,) = self._reals([f"({stream} >> (uint)({bit} % 8) & {2**bits - 1})"], row, position)
        return weight

    def _unit(self, byte: str, nbytes: int) -> str:
        if nbytes == 4:
            return access.load_word(self._kernel, self._tensors.codes, byte)
        return f"(uint){access.load(self._kernel, self._tensors.codes, byte)}"

    def _reals(self, codes: list[str], row: str, position: str) -> list[str]:
        """From codes of the block that `position` is in."""
        kernel, attrs, tensors = self._kernel, self._attrs, self._tensors
        scale = self._of_block(tensors.scales, tensors.scale_factors, row, position)
        shift = tensors.shifts and self._of_block(tensors.shifts, tensors.offset_factors, row, position)
        carried_zero = literal(_CARRIER + attrs.zero, FLOAT32)
        reals = []
        for code in codes:
            steps = f"(as_float({_CARRIER_BITS} | {code}) - {carried_zero})"
            if attrs.shift == "zero_points":
                steps = f"({steps} - {shift})"
            offset = f" + {shift}" if attrs.shift == "offsets" else ""
            reals.append(kernel.let("float", f"{steps} * {scale}{offset}"))
        return reals

    def _of_block(self, numbers: DeviceTensor, factors: DeviceTensor | None, row: str, position: str) -> str:
        number = self._every(self._attrs.block, numbers, row, position)
        if factors is not None:
            number = f"{number} * {self._every(self._attrs.group, factors, row, position)}"
        return self._kernel.let("float", number)

    def _every(self, span: int, tensor: DeviceTensor, row: str, position: str) -> str:
        """From a table with one number for each `span` weights."""
        place = f"{row} * {self.depth // span} + (int)((uint)({position}) / {span})"
        return f"(float){access.load(self._kernel, tensor, place)}"


def _code_in(units: list[str], unit_bits: int, first_bit: int, bits: int) -> str:
    unit, shift = divmod(first_bit, unit_bits)
    stream = f"{units[unit]} >> {shift}"
    if shift + bits > unit_bits:
        stream = f"({stream} | {units[unit + 1]} << {unit_bits - shift})"
    return f"({stream} & {2**bits - 1})"
