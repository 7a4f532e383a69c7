"""One way to split a product among work-items."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.compiler.kernels.product.problem import Problem

#: The work-items, or lanes, that run one instruction of a tensor core together.
WARP = 32
#: For tensor cores, weights are packed in squares of this many columns and this much depth.
PANEL = 32
#: The most sums that a work-item of a chain's stage holds, which leaves it registers for its loads.
CHAIN_SUMS = 32


def fused_row_bytes(depth: int, halves: bool) -> int:
    """A row of a fused depthwise convolution in local memory. The spare vector keeps rows in different banks."""
    return depth * (2 if halves else 4) + 16


@dataclass(frozen=True)
class Tile:
    """A worker, which is a work-item or on tensor cores a warp, computes `rows` by `columns` results.

    A work-group is `down` by `across` workers, `slices` times over: each slice sums its own part of the depth,
    which is how a small map fills a large device.
    """

    core: str
    rows: int
    columns: int
    down: int
    across: int
    slices: int
    #: The steps through the depth that a worker takes in each trip of its loop.
    unroll: int
    #: Whether the kernel computes the depthwise convolution before it.
    fused: bool = False
    #: See `Kernel.registers`.
    registers: int | None = 128

    @property
    def on_tensor_cores(self) -> bool:
        return self.core == "tensor"

    @property
    def block_rows(self) -> int:
        return self.rows * self.down

    @property
    def block_columns(self) -> int:
        return self.columns * self.across

    @property
    def group_size(self) -> int:
        return self.down * self.across * self.slices * (WARP if self.on_tensor_cores else 1)

    @property
    def sums(self) -> int:
        """How many a work-item holds."""
        return self.rows * self.columns // (WARP if self.on_tensor_cores else 1)

    def fits_a_chain(self, resident: int) -> bool:
        """Whether it suits a chain that has this many groups on each compute unit."""
        return self.sums <= CHAIN_SUMS

    def groups(self, problem: Problem) -> int:
        down = ceil_div(problem.rows, self.block_rows)
        across = ceil_div(problem.columns, self.block_columns)
        return problem.batches * down * across

    @property
    def label(self) -> str:
        shape = f"{self.rows}x{self.columns}_{self.down}x{self.across}x{self.slices}_u{self.unroll}"
        return f"{'depthwise_' if self.fused else ''}{self.core}_{shape}"

    def local_bytes(self, problem: Problem) -> int:
        """The least that it needs."""
        total = 16 * self.group_size if self.slices > 1 else 0
        if self.core == "shared":
            total += 8 * self.unroll * self.slices * (self.block_rows + 4 + self.block_columns)
        if self.fused:
            total += self.block_rows * fused_row_bytes(problem.depth, self.on_tensor_cores)
        return total
