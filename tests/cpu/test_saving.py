"""Saved programs hold no address, share their weights with later ones, and are checked before C sees them."""

import pickle

import numpy as np
import pytest

from ferrule.plugin import DeviceError, Graph, Node, Symbols, Value
from ferrule_cpu.device import CpuDevice
from ferrule_cpu.memory import aligned
from tests.cpu.test_lanes import network, run


def through_a_file(item):
    """A copy whose arrays are somewhere else, and read-only."""
    buffers = []
    data = pickle.dumps(item, 5, buffer_callback=buffers.append)
    copies = [aligned(np.frombuffer(bytes(buffer.raw()), np.uint8)) for buffer in buffers]
    return pickle.loads(data, buffers=[memoryview(copy).toreadonly() for copy in copies])


def test_a_restored_program_gives_the_same_bits_after_the_first_is_gone():
    device, graph = CpuDevice(2), network()
    program = device.compile(graph)
    expected, saved = run(program, graph, 0), through_a_file(program.save())
    for array in program.save()[0].constants:
        array[...] = np.nan
    device.close()
    np.testing.assert_array_equal(run(CpuDevice(2).restore(saved), graph, 0), expected)


def test_a_listing_is_the_same_wherever_its_weights_lie():
    first, second = (CpuDevice(2).compile(network()).save()[0] for _ in range(2))
    np.testing.assert_array_equal(first.words, second.words)
    np.testing.assert_array_equal(first.links, second.links)


def test_later_programs_use_the_weights_of_a_restored_one():
    graph = network()
    saved, graph = through_a_file((CpuDevice(1).compile(graph).save(), graph))
    device = CpuDevice(1)
    device.restore(saved)
    held = device.stats()["memory_bytes"]
    later = device.compile(graph).save()[0]
    assert 0 < held == device.stats()["memory_bytes"]
    assert all(form is saved[0].forms[key] for key, form in later.forms.items())


def test_the_format_names_what_programs_depend_on():
    devices = [CpuDevice(1), CpuDevice(2), CpuDevice(1, memory="low"), CpuDevice(1, power="low")]
    assert len({device.saved_format for device in devices}) == 3


@pytest.fixture
def listing():
    """Of a range with a tape, a guard, a buffer and a row function."""
    symbols = Symbols()
    rows = symbols.fresh(3)
    assert rows < 100
    x, negated, y = (Value(np.dtype(np.int32), (rows, 4)) for _ in range(3))
    nodes = [Node("map", (x,), (negated,), {"op": "neg"}, "a"), Node("map", (negated,), (y,), {"op": "abs"}, "b")]
    return through_a_file(CpuDevice(1).compile_range(Graph(nodes, [x], [y]), symbols).save())[0]


def test_a_restored_range_takes_new_sizes(listing):
    programs = CpuDevice(1).restore((listing, True))
    x, y = np.arange(-14, 14, dtype=np.int32), np.zeros(28, np.int32)
    programs.bind([7]).run([x], [y])
    np.testing.assert_array_equal(y, abs(x))
    assert programs.bind([100]) is None


@pytest.mark.parametrize("number", [-5, 10**6])
@pytest.mark.parametrize(
    ("table", "place"),
    [
        *(("tape", (0, column)) for column in range(3)),
        *((table, (-1, column)) for table in ("links", "patches") for column in range(2)),
        ("guards", (0, 0)),
        ("words", 1),  # the first step's length
        ("words", -1),  # the buffer's heir
    ],
)
def test_an_index_out_of_range_is_refused(listing, table, place, number):
    damaged = getattr(listing, table).copy()
    damaged[place] = number
    with pytest.raises(DeviceError, match="not valid"):
        CpuDevice(1).restore((listing._replace(**{table: damaged}), True))


@pytest.mark.parametrize(
    "damage",
    [
        lambda listing: {"functions": [*listing.functions[:-1], "no_such_kernel"]},
        lambda listing: {"functions": listing.functions[::-1]},
        lambda listing: {"labels": listing.labels * 2},
        lambda listing: {"labels": listing.labels[:1]},
        lambda listing: {"words": listing.words.astype(np.int16)},
        lambda listing: {"buffer_count": 1000},
        lambda listing: {"links": listing.links[::-1].copy()},
    ],
)
def test_parts_that_do_not_fit_together_are_refused(listing, damage):
    with pytest.raises(DeviceError, match="not valid"):
        CpuDevice(1).restore((listing._replace(**damage(listing)), True))
