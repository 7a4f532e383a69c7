"""Names for tensors, in formats that refer to them by number and so allow blank and repeated names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def distinct_names(names: Sequence[str], first: Iterable[int] = ()) -> list[str]:
    """A blank or repeated name gets `#` and its tensor's number. The tensors in `first` have the first choice."""
    chosen = list(names)
    taken = {""}
    for index in dict.fromkeys([*first, *range(len(names))]):
        while chosen[index] in taken:
            chosen[index] += f"#{index}"
        taken.add(chosen[index])
    return chosen
