"""Instructions of Armv8.2 and later, as numbers. Assemblers differ in which they know, and in how to ask for them."""

from __future__ import annotations

import re

_WHOLE_VECTORS = {"smmla": 0x4E80A400, "bfmmla": 0x6E40EC00, "sdot": 0x4E809400}
_BY_QUAD, _BY_HALF = 0x4F80E000, 0x4F001000


def portable(instruction: str) -> str:
    """The same instruction, in a form that every assembler takes."""
    name = instruction.split()[0]
    is_half = name == "fmla" and ".h[" in instruction
    if name not in _WHOLE_VECTORS and not is_half:
        return instruction
    total, left, right = map(int, re.findall(r"v(\d+)\.", instruction))
    code = right << 16 | left << 5 | total
    if not instruction.endswith("]"):
        code |= _WHOLE_VECTORS[name]
    elif is_half:
        lane = int(instruction[-2])
        assert right < 16, "only these registers have lanes of halves"
        code |= _BY_HALF | lane // 4 << 11 | lane % 4 << 20
    else:
        lane = int(instruction[-2])
        code |= _BY_QUAD | lane // 2 << 11 | lane % 2 << 21
    return f".inst {code:#010x}  // {instruction}"
