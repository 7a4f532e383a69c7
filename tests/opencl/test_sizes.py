"""The tape on which free sizes record what is done with them."""

import math

import numpy as np
import pytest

from ferrule_opencl.compiler.codegen.sizes import Tape, ceil_div, divides


def test_a_replay_gives_what_the_same_arithmetic_gives_on_ints():
    def computed(a, b):
        return [ceil_div(math.prod((a, 3, b)), 8), 100 - a, np.int64(2) * b - a, 90 // a, a % 4, 17 % b, sum((a, b))]

    tape = Tape()
    results = computed(tape.given(5), tape.given(7))
    assert list(tape.replay([11, 2]).shape(results)) == computed(11, 2)


@pytest.mark.parametrize(
    ("use", "suited", "unsuited"),
    [
        (lambda n: n < 8, 7, 8),
        (lambda n: 8 > n, 7, 8),  # noqa: SIM300
        (lambda n: n >= 4, 4, 3),
        (lambda n: n != 6, 9, 6),
        (lambda n: min(n, 6), 6, 7),
        (lambda n: bool(n % 2), 9, 4),
        (lambda n: range(n // 2), 4, 6),
        (int, 5, 6),
        (float, 5, 6),
        (hash, 5, 6),
        (np.zeros, 5, 6),
    ],
)
def test_a_replay_refuses_sizes_that_would_have_led_elsewhere(use, suited, unsuited):
    tape = Tape()
    use(tape.given(5))
    assert tape.replay([suited]) is not None
    assert tape.replay([unsuited]) is None


def test_a_size_is_a_multiple_only_if_it_is_one_in_every_plan():
    length = Tape().given(8)
    assert divides(4, length * 12 + 8, length * 24 // 2)
    assert not divides(4, length)
    assert not divides(4, length * 12 + 2)
