"""How the warps of a work-group share out a block, for the cores that use `mma`."""

from __future__ import annotations

from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.tiles import PANEL, WARP

#: A warp takes rows in bands of this many.
BAND = 8


class Warp:
    """A warp's part of a block: `bands` of rows by `panels` of columns."""

    def __init__(self, block: Block) -> None:
        self._block, kernel, tile = block, block.kernel, block.tile
        self.lane = kernel.index(f"{block.item} % {WARP}")
        number = kernel.index(f"{block.item} / {WARP}")
        self.first_row = kernel.index(f"{number} / {tile.across} % {tile.down} * {tile.rows}")
        self.first_column = kernel.index(f"{number} % {tile.across} * {tile.columns}")
        self.slice = kernel.index(f"{number} / {tile.across * tile.down}")
        self.bands, self.panels = tile.rows // BAND, tile.columns // PANEL
