import sys
from pathlib import Path

from . import float_tiles, integer_depthwise, integer_tiles, low_bit, winograd
from .writer import Writer

writer = Writer()
for module in (float_tiles, integer_tiles, integer_depthwise, low_bit, winograd):
    module.write(writer)
Path(sys.argv[1]).write_text(writer.text())
