"""`frozen` is held to the standard library's frozen dataclasses, as which programs use Ferrule's records."""

import copy
import dataclasses
import inspect
import pickle

import pytest

from ferrule.frozen import frozen


@frozen
class Ours:
    name: str
    hidden: int = dataclasses.field(repr=False)
    size: int = 3

    def __post_init__(self):
        if self.size < 0:
            raise ValueError("negative")


@dataclasses.dataclass(frozen=True)
class Theirs:
    name: str
    hidden: int = dataclasses.field(repr=False)
    size: int = 3


@pytest.mark.parametrize(
    "look",
    [
        lambda cls: repr(cls("a", 1)).removeprefix(cls.__name__),
        lambda cls: dataclasses.asdict(cls(hidden=1, name="a")),
        lambda cls: dataclasses.astuple(dataclasses.replace(cls("a", 1, 2), name="b")),
        lambda cls: hash(cls("a", 1)),
        lambda cls: [cls("a", 1) == other for other in (cls("a", 1, 3), cls("a", 2), ("a", 1, 3), None)],
        lambda cls: pickle.loads(pickle.dumps(cls("a", 1))) == copy.deepcopy(cls("a", 1)),
        lambda cls: list(inspect.signature(cls).parameters.values()),
        lambda cls: cls.__match_args__,
        lambda cls: repr(dataclasses.make_dataclass("Wider", [("more", int, 0)], bases=(cls,), frozen=True)("a", 1)),
    ],
)
def test_it_behaves_as_a_frozen_dataclass(look):
    assert look(Ours) == look(Theirs)


def test_it_refuses_changes_and_wrong_arguments():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Ours("a", 1).name = "b"
    with pytest.raises(dataclasses.FrozenInstanceError):
        del Ours("a", 1).name
    for values, named in [(["a"], {}), (["a", 1, 2, 3], {}), (["a", 1], {"other": 2}), (["a", 1, 2], {"name": "b"})]:
        with pytest.raises(TypeError):
            Ours(*values, **named)
    with pytest.raises(ValueError, match="negative"):
        Ours("a", 1, -1)
