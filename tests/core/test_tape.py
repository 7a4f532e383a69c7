"""A tape gives what the same arithmetic gives on plain numbers, or fails where a comparison would differ."""

import random

import pytest

from ferrule.plugin import Symbols, Tape, factor_of, larger, smaller


def program(seed, given):
    """Random arithmetic on sizes, with the answers of the comparisons that it made."""
    chooser = random.Random(seed)
    sizes, answers = [*given, 2, 7], []
    for _ in range(12):
        a, b = chooser.choice(sizes), chooser.choice(sizes)
        operation = chooser.choice(["+", "-", "*", "//", "%", "smaller", "larger", "<"])
        if operation == "<":
            answers.append(a < b)
        elif operation in ("//", "%"):
            sizes.append(a // larger(b, 1) if operation == "//" else a % larger(b, 1))
        else:
            sizes.append(
                {"+": a + b, "-": a - b, "*": a * b, "smaller": smaller(a, b), "larger": larger(a, b)}[operation]
            )
    return sizes, answers


@pytest.mark.parametrize("seed", range(40))
def test_a_tape_agrees_with_plain_arithmetic(seed):
    symbols = Symbols()
    sizes, answers = program(seed, [symbols.fresh(5), symbols.fresh(12)])
    tape = Tape(symbols, sizes)
    for given in [(5, 12), (6, 13), (1, 1), (40, 3), (3, 1000)]:
        expected, other_answers = program(seed, given)
        assert tape.evaluate(given) == (expected if other_answers == answers else None)
        assert all(number % factor_of(size) == 0 for number, size in zip(expected, sizes) if factor_of(size))


def test_a_tape_fails_where_it_would_divide_by_zero():
    symbols = Symbols()
    a, b = symbols.fresh(8), symbols.fresh(3)
    tape = Tape(symbols, [a // (b - 1)])
    assert tape.evaluate([9, 4]) == [3]
    assert tape.evaluate([9, 1]) is None


def test_extremes_record_no_guard():
    symbols = Symbols()
    a = symbols.fresh(8)
    assert Tape(symbols, [smaller(a, 10), larger(a, 10), smaller(a, a + 1)]).evaluate([20]) == [10, 20, 20]
