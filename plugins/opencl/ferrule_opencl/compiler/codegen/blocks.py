"""Weights in blocks, read as floats. They lie on the device as the model has them, so a tied table is held once."""

from __future__ import annotations

import math
import zlib
from typing import NamedTuple

import numpy as np

from ferrule.plugin import BlockWeights, Node, Value
from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, literal
from ferrule_opencl.compiler.rewrites import JoinedConstant

_MANTISSA_BITS = 23


class CodeRun(NamedTuple):
    """Neighbouring weights of one block. Each is its step times the scale, plus the offset if there is one."""

    steps: list[str]
    scale: str
    offset: str | None

    def reals(self) -> list[str]:
        return [f"{step} * {self.scale}" + (f" + {self.offset}" if self.offset else "") for step in self.steps]


class BlockReader:
    """Reads the weights of one node in one kernel."""

    def __init__(self, kernel: Kernel, node: Node) -> None:
        self._kernel = kernel
        weights = BlockWeights.of(node)
        self._attrs = weights.attrs
        self.rows, self.depth = weights.shape
        self._tensors = weights.mapped(self._tensor_of)
        self._row_bytes = self.depth * self._attrs.bits // 8

    def _tensor_of(self, piece: Value) -> DeviceTensor:
        if piece.dtype.itemsize != 2:
            return self._kernel.step.storage.tensor(piece)
        key = ("as float32", piece)
        if key not in self._kernel.constants:
            self._kernel.constants[key] = JoinedConstant(FLOAT32, piece.shape, piece.data, sources=(piece,))
        return self._kernel.step.storage.tensor(self._kernel.constants[key])

    def chunk_length(self, at_least: int) -> int:
        """A number of weights whose codes are whole words, unless the rows are not made of such."""
        return math.gcd(max(at_least, 32 // math.gcd(32, self._attrs.bits)), self.depth)

    def chunk(self, row: str, number: str, length: int) -> list[CodeRun]:
        """The weights of a row from `number * length` on. The length divides the row, and its codes are whole bytes."""
        bits = self._attrs.bits
        nbytes = length * bits // 8
        start = self._kernel.index(f"{row} * {self._row_bytes} + {number} * {nbytes}")
        units, unit_bits = self._units(start, nbytes)
        steps = [self._step(*_bits_at(units, unit_bits, place * bits, bits)) for place in range(length)]
        in_one_block = math.gcd(length, self._attrs.block)
        return [
            self._run(steps[first : first + in_one_block], row, f"{number} * {length} + {first}")
            for first in range(0, length, in_one_block)
        ]

    def element(self, row: str, position: str) -> str:
        kernel, bits = self._kernel, self._attrs.bits
        bit = kernel.let("long", f"(long)({position}) * {bits}")
        byte = kernel.let("int", f"{bit} / 8")
        stream = self._byte(f"{row} * {self._row_bytes} + {byte}")
        if 8 % bits:
            following = self._byte(f"{row} * {self._row_bytes} + min({byte} + 1, {self._row_bytes - 1})")
            stream = f"({stream} | {following} << 8)"
        step = self._step(f"({stream} >> (uint)({bit} % 8))", 0)
        return kernel.let("float", self._run([step], row, position).reals()[0])

    def _byte(self, place: str) -> str:
        return f"(uint){access.load(self._kernel, self._tensors.codes, place)}"

    def _units(self, start: str, nbytes: int) -> tuple[list[str], int]:
        """The codes in the largest loads that are aligned, and the bits in each of the words or bytes."""
        load_bytes = math.gcd(nbytes, 16)
        if load_bytes < 4:
            return [self._byte(f"{start} + {at}") for at in range(nbytes)], 8
        words = []
        for at in range(0, nbytes, load_bytes):
            words += access.load_words(self._kernel, self._tensors.codes, f"{start} + {at}", load_bytes // 4)
        return words, 32

    def _step(self, stream: str, shift: int) -> str:
        """A code less the zero, as a float.

        GPUs convert integers slowly. So the code stays where it is, and becomes the mantissa of a power of two that
        gives its lowest bit the value 1. As an argument, that is joined with it in the instruction that masks it.
        """
        if self._attrs.levels:
            return f"{self._levels()}[{stream} >> {shift} & 15]"
        carrier = np.float32(2 ** (_MANTISSA_BITS - shift))
        carrier_bits = self._kernel.scalar(("carrier", shift), carrier.view(np.uint32))
        mask = (2**self._attrs.bits - 1) << shift
        return f"(as_float({stream} & {mask:#x}u | {carrier_bits}) - {literal(carrier + self._attrs.zero, FLOAT32)})"

    def _levels(self) -> str:
        numbers = ", ".join(literal(level, FLOAT32) for level in self._attrs.levels)
        name = f"levels_{zlib.crc32(numbers.encode()):08x}"
        self._kernel.need(f"__constant float {name}[] = {{{numbers}}};")
        return name

    def _run(self, steps: list[str], row: str, position: str) -> CodeRun:
        tensors = self._tensors
        scale = self._of_block(tensors.scales, tensors.scale_factors, row, position)
        if tensors.shifts is None:
            return CodeRun(steps, scale, None)
        shift = self._of_block(tensors.shifts, tensors.offset_factors, row, position)
        if self._attrs.shift == "offsets":
            return CodeRun(steps, scale, shift)
        return CodeRun([f"({step} - {shift})" for step in steps], scale, None)

    def _of_block(self, numbers: DeviceTensor, factors: DeviceTensor | None, row: str, position: str) -> str:
        number = self._every(self._attrs.block, numbers, row, position)
        if factors is not None:
            number = f"{number} * {self._every(self._attrs.group, factors, row, position)}"
        return self._kernel.let("float", number)

    def _every(self, span: int, tensor: DeviceTensor, row: str, position: str) -> str:
        """From a table with one number for each `span` weights."""
        place = f"{row} * {self.depth // span} + (int)((uint)({position}) / {span})"
        return f"(float){access.load(self._kernel, tensor, place)}"


def _bits_at(units: list[str], unit_bits: int, first_bit: int, bits: int) -> tuple[str, int]:
    """An expression that has a code within the bits of a mantissa, and how far up it is."""
    unit, shift = divmod(first_bit, unit_bits)
    if shift + bits > unit_bits:
        return f"({units[unit]} >> {shift} | {units[unit + 1]} << {unit_bits - shift})", 0
    if shift < 16:
        return units[unit], shift
    return f"({units[unit]} >> 16)", shift - 16
