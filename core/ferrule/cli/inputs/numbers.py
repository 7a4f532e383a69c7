"""Text files of numbers, as MNN's tools, numpy and spreadsheets write them."""

from __future__ import annotations

import math
import re
import warnings
from pathlib import Path

import numpy as np

from ferrule.cli.display import shape_text
from ferrule.cli.files import read_text
from ferrule.cli.inputs.doubts import WORD, find_doubt
from ferrule.cli.inputs.shapes import Shape
from ferrule.errors import InputError

_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])[^\r\n]*")  # But not a spreadsheet's #VALUE!
_SEPARATOR_HINT = re.compile(r'\A"?sep=.?"?(?=[\r\n])')  # Excel's
_ROUND_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.000")
_BINARY_ADVICE = "Save it as UTF-8, or if it is binary, as a .npy file with numpy.save. A raw file is named .bin."


def read_numbers(file: Path, dtype: np.dtype, shape: Shape, tensor: str) -> np.ndarray:
    """The numbers in row-major order, however they are laid out in lines. Their count may settle one free size."""
    text = _SEPARATOR_HINT.sub("", read_text(file, _BINARY_ADVICE))
    text = _COMMENT.sub("", text).replace("\N{MINUS SIGN}", "-")
    words = WORD.findall(text)
    try:
        numbers = np.array(words, np.float64)
    except ValueError:
        raise _bad_word(file, text, next(word for word in words if not _is_number(word)), "is not a number") from None
    _check_count(file, text, len(words), dtype, shape, tensor)
    if (misfit := first_misfit(numbers, dtype)) is not None:
        raise _bad_word(file, text, words[misfit], f"does not fit {tensor!r}, which is {dtype}")
    if dtype.kind in "iu" and ".000" in text:
        _refuse_points_for_thousands(file, text, words)
    if dtype.kind in "iu" and np.abs(numbers).max(initial=0) >= 2**53:
        numbers = _exact_integers(file, words, dtype)
    return numbers.astype(dtype).reshape([size if isinstance(size, int) else -1 for size in shape])


def _check_count(file: Path, text: str, count: int, dtype: np.dtype, shape: Shape, tensor: str) -> None:
    fixed = math.prod(size for size in shape if isinstance(size, int))
    free = sum(not isinstance(size, int) for size in shape)
    if free > 1:
        raise InputError(f"{file} does not say which shape {tensor!r} has within {shape_text(shape)}. Give --shape.")
    if not free and count == fixed:
        return
    doubt = find_doubt(text, dtype)
    if free and doubt:  # No count would show up a misreading.
        raise InputError(f"{file} is ambiguous. {doubt} If it is right as it is, give --shape.")
    if not (free and count > 0 and fixed > 0 and count % fixed == 0):
        needed = f"a multiple of {fixed}" if free else fixed
        lengths = set(_row_lengths(text))
        layout = f", in rows of {min(lengths)}" if len(lengths) == 1 and 1 < min(lengths) < count else ""
        problem = f"{file} holds {count} numbers{layout}, but {tensor!r} has shape {shape_text(shape)}"
        raise InputError(f"{problem} and needs {needed}. {doubt or ''}".rstrip())
    _warn_of_misfit_rows(file, text, shape, tensor)


def _refuse_points_for_thousands(file: Path, text: str, words: list[str]) -> None:
    """Among integers that have no point, 12.000 may be 12 or 12000."""
    grouped = next(filter(_ROUND_THOUSANDS.fullmatch, words), None)
    if grouped and not all("." in word for word in words):
        raise _bad_word(file, text, grouped, "may have a point for thousands. Write it without one")


def _row_lengths(text: str) -> list[int]:
    return [length for line in text.splitlines() if (length := len(WORD.findall(line)))]


def _warn_of_misfit_rows(file: Path, text: str, shape: Shape, tensor: str) -> None:
    """A table that is transposed or lacks a column can still have a count that fits."""
    lengths = _row_lengths(text)
    width = shape[-1]
    if len(lengths) < 2 or len(set(lengths)) > 1 or not isinstance(width, int) or not width:
        return
    if lengths[0] > 1 and lengths[0] % width:
        message = f"{file} has rows of {lengths[0]} numbers, and they are read into rows of {width} for {tensor!r}."
        warnings.warn(message, stacklevel=1)


def first_misfit(numbers: np.ndarray, dtype: np.dtype) -> int | None:
    """The flat index of the first number that the dtype would change by more than a rounding error."""
    if dtype.kind in "iub":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        bad = (numbers != np.rint(numbers)) | (numbers < float(low)) | (numbers > float(high))
    else:
        with np.errstate(over="ignore"):
            bad = np.isfinite(numbers) & ~np.isfinite(numbers.astype(dtype))
    return int(bad.argmax()) if bad.any() else None


def _exact_integers(file: Path, words: list[str], dtype: np.dtype) -> np.ndarray:
    """A float64 would round these."""
    from decimal import Decimal

    integers = [int(Decimal(word)) for word in words]
    if not np.iinfo(dtype).min <= min(integers) <= max(integers) <= np.iinfo(dtype).max:
        raise InputError(f"{file} holds a number that does not fit {dtype}.")
    return np.array(integers, dtype)


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _bad_word(file: Path, text: str, word: str, problem: str) -> InputError:
    lines = (WORD.findall(line) for line in text.splitlines())
    number, words = next((number, words) for number, words in enumerate(lines, 1) if word in words)
    advice = "" if _is_number(words[0]) or _is_number(words[-1]) else " If the line is a heading, start it with #."
    return InputError(f"{file}, line {number}: {word[:40]!r} {problem}.{advice}")
