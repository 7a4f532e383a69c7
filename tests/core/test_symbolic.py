import operator
import pickle

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.graph.symbolic import Sizes, Sym, Symbols, hint
from ferrule.graph.tape import Tape
from ferrule.ops.views import index_range

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, max, min]
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-5, 9),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=8,
)
PAIRS = st.tuples(st.integers(-6, 20), st.integers(-6, 20))


def passes(symbols, numbers):
    return Tape(symbols, ()).evaluate(numbers) is not None


def compute(expression, a, b):
    if not isinstance(expression, tuple):
        return {"a": a, "b": b}.get(expression, expression)
    operation, left, right = expression[0], compute(expression[1], a, b), compute(expression[2], a, b)
    return 0 if operation in (operator.floordiv, operator.mod) and right == 0 else operation(left, right)


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(EXPRESSIONS, PAIRS, PAIRS)
def test_a_trace_gives_pythons_result_wherever_its_guards_pass(expression, traced, later):
    symbols = Symbols()
    result = compute(expression, *map(symbols.fresh, traced))
    assert hint(result) == compute(expression, *traced)
    assert passes(symbols, traced)
    sizes = Sizes(symbols, later)
    if passes(symbols, later):
        assert sizes.of(result) == compute(expression, *later)


def test_equal_sizes_are_one_object_and_need_no_guard():
    symbols = Symbols()
    n = symbols.fresh(10)
    assert (n * 384) // 32 is n * 12
    assert (n + 1) * (n - 1) - n * n == -1
    assert np.int64(2) * n is n + n
    assert not symbols.guards


def test_reading_the_number_ties_the_trace_to_it():
    symbols = Symbols()
    n = symbols.fresh(10)
    assert isinstance(n, Sym) and not isinstance(n, int)
    assert len(range(n)) == 10
    assert not passes(symbols, [11])


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.slices(9), st.integers(0, 9))
def test_slices_follow_python(index, size):
    start, step, count = index_range(index, size)
    assert [start + step * i for i in range(count)] == list(range(size)[index])


def test_arithmetic_on_stored_sizes_finds_the_same_sizes():
    size = Symbols().fresh(10)
    size, half, padded = pickle.loads(pickle.dumps((size, size // 2, size + 2)))
    assert size * 1 is size
    assert size // 2 is half
    assert padded - 2 is size
