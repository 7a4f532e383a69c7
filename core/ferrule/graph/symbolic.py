"""Free dimensions, as integers whose value is not known yet.

A `Sym` is a polynomial over atoms, and carries the value that it had when the model was traced. Comparing one
answers from that value and records a guard. A trace serves every later input that passes its guards, and so does a
program that a backend compiled for a range of sizes.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule.graph.typed_attrs import TypedAttrs

Monomial = tuple[int, ...]  # atom numbers, sorted; () is the constant term
Terms = dict[Monomial, int]
IntegerFunction = Callable[[int, int], int]

#: A float32 becomes a symbol as a whole number of these steps to 1, which is exact. NaN and inf become 0.
FLOAT_STEPS = 2**149
_MOST_PRODUCT_WORK = 10_000  # repeated products grow without bound, so past this they are done on the numbers
_PLAIN_TYPES = frozenset({int, float, str, bool})


class Atom(NamedTuple):
    """A free integer, or a quotient, minimum or maximum. It is known from `stage` of a run onwards."""

    hint: int
    stage: int
    source: int | tuple[IntegerFunction, Any, Any]  # its place among the free atoms, or how it is computed
    #: The trace is not tied to whether it is zero. Tensors that it makes empty are left out when a run is planned.
    may_be_zero: bool


class Guard(NamedTuple):
    """`test(value, 0)` must give `outcome`."""

    value: Sym
    test: Callable[[int, int], bool]
    outcome: bool


class Symbols:
    """The atoms and guards of one trace, or of one range of programs."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.hints: list[int] = []  # of the free atoms
        self.guards: dict[int, dict[tuple[Sym, Any], Guard]] = defaultdict(dict)  # by the stage that decides them
        #: The places of the free atoms that a guard allows one value.
        self.tied: set[int] = set()
        self._polynomials: dict[frozenset[tuple[Monomial, int]], Sym] = {}
        self._computed: dict[tuple[IntegerFunction, Any, Any], Sym] = {}
        #: How an f-string writes a `Sym`. A generator of source text puts the name of an argument there.
        self.spelling: Callable[[Sym], str] = repr

    def __reduce__(self) -> tuple[Any, ...]:
        """Whoever needs its guards after it is stored keeps them on a tape."""
        return Symbols, (), {"atoms": self.atoms, "hints": self.hints, "tied": self.tied, "_computed": self._computed}

    def fresh(self, hint: int, stage: int = 0, may_be_zero: bool = False) -> Sym:
        self.hints.append(hint)
        return self._add_atom(Atom(hint, stage, len(self.hints) - 1, may_be_zero))

    def _add_atom(self, atom: Atom) -> Sym:
        self.atoms.append(atom)
        return self.polynomial({(len(self.atoms) - 1,): 1})

    def polynomial(self, terms: Terms) -> Any:
        """An int if the terms are constant. Equal polynomials are the same object."""
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
        if not any(terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        if key not in self._polynomials:
            self._polynomials[key] = Sym(self, terms)
        return self._polynomials[key]

    def floor_divide(self, dividend: Any, divisor: Any) -> Any:
        if divisor == 0:
            raise ZeroDivisionError("a dimension is divided by zero")
        whole: Terms = {}
        rest = _terms(dividend)
        if len(_terms(divisor)) == 1:
            ((by_atoms, by_factor),) = _terms(divisor).items()
            rest = {}
            for monomial, factor in _terms(dividend).items():
                left = _without(monomial, by_atoms)
                if left is not None and factor % by_factor == 0:
                    whole[left] = factor // by_factor
                else:
                    rest[monomial] = factor
        remainder = self.polynomial(rest)
        if not isinstance(remainder, Sym) and (remainder == 0 or not isinstance(divisor, Sym)):
            return self.polynomial(whole) + remainder // hint(divisor)
        return self.polynomial(whole) + self.computed(operator.floordiv, remainder, divisor)

    def computed(self, operation: IntegerFunction, left: Any, right: Any) -> Sym:
        key = (operation, left, right)
        if key not in self._computed:
            parts = [part for part in (left, right) if isinstance(part, Sym)]
            stage, may_be_zero = max(part.stage for part in parts), any(part.may_be_zero for part in parts)
            self._computed[key] = self._add_atom(Atom(operation(hint(left), hint(right)), stage, key, may_be_zero))
        return self._computed[key]

    def record(self, guard: Guard) -> None:
        difference, test, outcome = guard
        self.guards[difference.stage].setdefault((difference, test), guard)
        if outcome and test is operator.eq:
            monomial, *others = filter(None, difference.terms)
            source = self.atoms[monomial[0]].source
            if not others and len(monomial) == 1 and isinstance(source, int):
                self.tied.add(source)


def _terms(value: Any) -> Terms:
    return value.terms if isinstance(value, Sym) else {(): operator.index(value)}


def _length(value: Any) -> int:
    return sum(1 + len(monomial) for monomial in _terms(value))


def _without(monomial: Monomial, atoms: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in atoms:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _integer_operand(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(self: Sym, other: Any) -> Any:
        if type(other) is int or isinstance(other, Sym):
            return method(self, other)
        return method(self, int(other)) if isinstance(other, int | np.integer) else NotImplemented

    return checked


class Sym:
    """A symbolic integer. It is no subclass of `int`, so that nothing can read its value without a guard."""

    __slots__ = ("_places", "_products", "_quotients", "_sums", "hint", "may_be_zero", "stage", "symbols", "terms")
    __array_ufunc__ = None
    __hash__ = object.__hash__

    def __init__(self, symbols: Symbols, terms: Terms) -> None:
        self.symbols = symbols
        self.terms = terms
        self.hint = self.evaluate(lambda atom: symbols.atoms[atom].hint)
        atoms = [symbols.atoms[atom] for monomial in terms for atom in monomial]
        self.stage: int = max([atom.stage for atom in atoms])
        self.may_be_zero = any(atom.may_be_zero for atom in atoms)
        self._places: frozenset[int] | None = None
        # A model's layers repeat, and so does the arithmetic on their sizes.
        self._sums: dict[Any, Any] = {}
        self._products: dict[Any, Any] = {}
        self._quotients: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in self.__slots__},
            "_sums": {},
            "_products": {},
            "_quotients": {},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Arithmetic on sizes that were stored must find these very objects, since `same` goes by identity."""
        for name, item in state.items():
            setattr(self, name, item)
        self.symbols._polynomials[frozenset(self.terms.items())] = self

    def evaluate(self, atom_value: Callable[[int], int]) -> int:
        return sum(factor * math.prod(map(atom_value, monomial)) for monomial, factor in self.terms.items())

    def free_places(self) -> frozenset[int]:
        """The places of the free atoms that it depends on."""
        if self._places is None:
            sources = [self.symbols.atoms[atom].source for monomial in self.terms for atom in monomial]
            inner = [size.free_places() for size in symbols_in(tuple(sources))]
            self._places = frozenset(source for source in sources if isinstance(source, int)).union(*inner)
        return self._places

    @_integer_operand
    def __add__(self, other: Any) -> Any:
        if other not in self._sums:
            terms = dict(self.terms)
            for monomial, factor in _terms(other).items():
                terms[monomial] = terms.get(monomial, 0) + factor
            self._sums[other] = self.symbols.polynomial(terms)
        return self._sums[other]

    @_integer_operand
    def __mul__(self, other: Any) -> Any:
        if other in self._products:
            return self._products[other]
        if isinstance(other, Sym) and _length(self) * _length(other) > _MOST_PRODUCT_WORK:
            return int(self) * int(other)
        terms: Terms = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in _terms(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
        self._products[other] = self.symbols.polynomial(terms)
        return self._products[other]

    @_integer_operand
    def __floordiv__(self, other: Any) -> Any:
        if isinstance(other, Sym):  # whose comparison with zero is a guard
            return self.symbols.floor_divide(self, other)
        if other not in self._quotients:
            self._quotients[other] = self.symbols.floor_divide(self, other)
        return self._quotients[other]

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    __radd__ = __add__
    __rmul__ = __mul__
    __sub__ = _integer_operand(lambda self, other: self + -other)
    __rsub__ = _integer_operand(lambda self, other: -self + other)
    __rfloordiv__ = _integer_operand(lambda self, other: self.symbols.floor_divide(other, self))
    __mod__ = _integer_operand(lambda self, other: self - self // other * other)
    __rmod__ = _integer_operand(lambda self, other: other - other // self * self)

    def _compare(self, other: Any, test: Callable[[int, int], bool]) -> bool:
        difference = self if type(other) is int and other == 0 else self - other
        outcome = test(hint(difference), 0)
        if isinstance(difference, Sym):
            self.symbols.record(Guard(difference, test, outcome))
        return outcome

    __eq__ = _integer_operand(lambda self, other: self is other or self._compare(other, operator.eq))
    __lt__ = _integer_operand(lambda self, other: self._compare(other, operator.lt))
    __le__ = _integer_operand(lambda self, other: self._compare(other, operator.le))
    __gt__ = _integer_operand(lambda self, other: not self <= other)
    __ge__ = _integer_operand(lambda self, other: not self < other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """The value itself, which ties the trace to it."""
        self._compare(self.hint, operator.eq)
        return self.hint

    def __repr__(self) -> str:
        return str(self.hint)

    def __format__(self, spec: str) -> str:
        return format(self.symbols.spelling(self), spec)


def hint(value: Any) -> int:
    """The value at trace time, with no guard: for choices that change speed but not results."""
    return value.hint if isinstance(value, Sym) else value


def hints_of(shape: Iterable[Any]) -> tuple[int, ...]:
    return tuple([size.hint if type(size) is Sym else size for size in shape])


def smaller(a: Any, b: Any) -> Any:
    """`min(a, b)`, with no guard."""
    return _extreme(min, a, b)


def larger(a: Any, b: Any) -> Any:
    """`max(a, b)`, with no guard."""
    return _extreme(max, a, b)


def _extreme(choose: IntegerFunction, a: Any, b: Any) -> Any:
    difference = a - b
    if not isinstance(difference, Sym):
        return b + choose(difference, 0)
    return difference.symbols.computed(choose, a, b)


def factor_of(size: Any) -> int:
    """A number that divides the size for every input."""
    return math.gcd(*_terms(size).values())


def same(a: Any, b: Any) -> bool:
    """Whether two dimensions are equal for every input. It records no guard."""
    return a is b or (not isinstance(a, Sym) and not isinstance(b, Sym) and a == b)


def same_shape(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def may_be_zero(size: Any) -> bool:
    return isinstance(size, Sym) and size.may_be_zero


def is_empty(shape: Iterable[Any]) -> bool:
    """Whether a trace takes a tensor of this shape to be empty. A count from the data never makes it so."""
    return 0 in [size for size in shape if type(size) is not Sym or not size.may_be_zero]


def symbols_in(item: Any) -> Iterator[Sym]:
    """Those of a dimension, a shape or a node's attributes, at any depth."""
    if isinstance(item, Sym):
        yield item
    elif isinstance(item, tuple | dict):
        for part in item.values() if isinstance(item, dict) else item:
            if type(part) is not int:
                yield from symbols_in(part)


def is_symbolic(item: Any) -> bool:
    """Whether a dimension, a shape or a node's attributes hold a `Sym` at any depth."""
    if isinstance(item, dict):
        item = item.values()
    elif not isinstance(item, tuple):
        return isinstance(item, Sym)
    kinds = {*map(type, item)}
    return Sym in kinds or (not kinds <= _PLAIN_TYPES and any(map(is_symbolic, item)))


class Sizes:
    """Values for free atoms, in the order in which those were made: numbers, or the symbols of another `Symbols`."""

    def __init__(self, symbols: Symbols, free: Sequence[Any] = (), known: Iterable[tuple[Sym, int]] = ()) -> None:
        self._symbols = symbols
        self._free = free
        self._known = dict(known)

    def of(self, item: Any) -> Any:
        """A dimension, a shape or attributes, with numbers in place of symbols."""
        kind = type(item)
        if kind is Sym:
            if item not in self._known:
                self._known[item] = item.evaluate(self._atom)
            return self._known[item]
        if kind is tuple:
            return tuple([part if type(part) is int else self.of(part) for part in item])
        if kind is dict:
            return {key: self.of(part) for key, part in item.items()}
        if isinstance(item, TypedAttrs):
            return item.mapped(self.of)
        return item

    def _atom(self, number: int) -> int:
        source = self._symbols.atoms[number].source
        if isinstance(source, int):
            return self._free[source]
        operation, left, right = source
        left, right = self.of(left), self.of(right)
        return left // right if operation is operator.floordiv else _extreme(operation, left, right)
