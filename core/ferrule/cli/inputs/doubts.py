"""The ways in which a spreadsheet's table can seem to hold more or fewer numbers than it does."""

from __future__ import annotations

import re

import numpy as np

WORD = re.compile(r"""[^\s,;|\[\]"']+""")

_SEPARATOR = re.compile(r"[,;\t|]")
_EMPTY_CELL = re.compile(r"(^|[,;]) *[,;].*\d")
_COMMA_IN_NUMBER = re.compile(r"\d,\d")
_DECIMAL_POINT = re.compile(r"\.(?!\d{3}(?!\d))")  # Before three digits, a point could separate thousands.
_GROUPED = re.compile(r"[-+]?\d{1,3}([,'\s]\d{3})+([.,]\d+)?|[-+]?\d+,\d+")
#: What a line is cut into: quoted text, or what lies between the separators that no number has inside it.
_CELL = re.compile(r'"[^"]*"|[^;\t|"]+')
_ODD_GROUPING = re.compile(r"(?<![\d.])\d{1,3}(['\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]\d{3})+\b")
_COMMA_ADVICE = "Commas separate numbers here: write decimals with a point, and no thousands separators."


def find_doubt(text: str, dtype: np.dtype) -> str | None:
    """Why the count of numbers in a text may mislead, and what to change."""
    if dtype.kind == "f" and _may_have_decimal_commas(text):
        return f"Its commas could be decimal commas, or separate thousands. {_COMMA_ADVICE}"
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if WORD.search(line)}
    return _grouped_number(lines) or _empty_cell(lines)


def _may_have_decimal_commas(text: str) -> bool:
    """As spreadsheets write them: 1,5 or 1.234,5;"""
    has_no_decimal_point = "." not in text or (";" in text and not _DECIMAL_POINT.search(text))
    return has_no_decimal_point and bool(_COMMA_IN_NUMBER.search(text))


def _grouped_number(lines: dict[int, str]) -> str | None:
    """Such as "1,234" or 1 234. Where every cell holds several numbers, as in [1 200; 3 400], they are rows."""
    cells = [(number, cell.strip()) for number, line in lines.items() for cell in _cells(line)]
    has_single_numbers = any(len(WORD.findall(cell)) == 1 for _, cell in cells)
    for number, cell in cells:
        is_suspect = (has_single_numbers or cell.startswith('"')) and _GROUPED.fullmatch(cell.strip('"'))
        if is_suspect:
            return _grouping_advice(number, cell)
    for number, line in lines.items():
        if found := _ODD_GROUPING.search(line):
            return _grouping_advice(number, found[0])
    return None


def _cells(line: str) -> list[str]:
    """A line that nothing but spaces divides has none."""
    if re.search(r'[;\t|"]', line):
        return _CELL.findall(line)
    return line.split(",") if "," in line else []


def _grouping_advice(number: int, cell: str) -> str:
    return (
        f"On line {number}, {cell[:40]!r} could be one number, whose marks separate thousands or decimals. "
        "Write decimals with a point, and no thousands separators."
    )


def _empty_cell(lines: dict[int, str]) -> str | None:
    """A line with as many separators as another, and fewer numbers, has one too: at its end, or between tabs."""
    counts = {number: (len(_SEPARATOR.findall(line)), len(WORD.findall(line))) for number, line in lines.items()}
    most_words = dict(sorted(counts.values()))
    for number, (separators, words) in counts.items():
        is_short = words <= separators and words < most_words[separators] and "[" not in lines[number]
        if is_short or _EMPTY_CELL.search(lines[number]):
            return f"On line {number}: a cell is empty. Fill it in."
    return None
