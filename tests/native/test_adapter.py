import gc
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ferrule.errors import BackendUnavailable, ConfigError, DeviceError, InputError
from ferrule.plugin import Declined, DeviceInfo, Graph, Node, Value
from ferrule.registry.discovery import open_backend
from ferrule.registry.native import get_include
from ferrule.registry.native.abi import ffi
from ferrule.settings import load_settings
from tests.compiler import build_library
from tests.support import require

ECHO = Path(__file__).with_name("echo.c")
FLOAT = np.dtype("float32")


@pytest.fixture
def echo(tmp_path):
    def open_echo(*macros, **config):
        flags = [f"-I{get_include()}", *(f"-D{macro}" for macro in macros)]
        build_library(tmp_path / "libferrule_echo.so", ECHO, *flags)
        return open_backend("echo", load_settings({"plugin_path": [tmp_path], **config}))

    return open_echo


def graph_of(constant, **attrs):
    x, y, z = (Value(FLOAT, constant.shape) for _ in range(3))
    first = Node("kind", (x, Value(FLOAT, constant.shape, constant)), (y,), attrs, "naïve")
    return Graph([first, Node("kind", (y,), (z,), {}, "second")], [x], [z])


def test_settings_go_in_and_the_device_comes_out(echo):
    device = echo(threads=3, precision="fp16", echo={"level": 2, "modes": ["a", "b"]})
    assert device.info == DeviceInfo("3 fp16 level=2, modes=a\nb", "accelerator", True, "1.0")
    assert device.precision(None) == "fp16"


def declaring(*settings):
    table = f"static const ferrule_setting own[] = {{{', '.join(settings)}}}"
    return f"ON_ENTRY={table}; table.settings = own; table.setting_count = {len(settings)}"


def test_a_library_declares_its_settings(echo, monkeypatch):
    macro = declaring('{"level", "int", "1"}', '{"mode", "fast|cool", "fast"}', '{"blob", "path"}')
    needs_defaults = 'ON_OPEN=if (!ferrule_find(settings->options, settings->option_count, "level")) abort()'
    assert echo(macro, needs_defaults, threads=1).info.name == "1 fp32 level=1, mode=fast"
    monkeypatch.setenv("FERRULE_ECHO_LEVEL", "7")
    assert echo(macro, threads=1, echo={"mode": "COOL", "blob": "/a"}).info.name == "1 fp32 level=7, mode=cool blob=/a"
    with pytest.raises(ConfigError, match="Did you mean 'level'"):
        echo(macro, echo={"levle": 2})


def test_sessions_share_one_library_object(echo, tmp_path):
    echo().close()
    kept_by_cffi = len(ffi._libraries)
    open_backend("echo", load_settings({"plugin_path": [tmp_path]})).close()
    assert len(ffi._libraries) == kept_by_cffi


def test_a_node_crosses_with_its_attributes(echo):
    attrs = {
        "op": "add",
        "pads": ((1, 2), (3, 4)),
        "clip": (0.5, np.inf),
        "last": True,
        "dtype": np.dtype("int8"),
        "roi": None,
        "axes": (),
        "value": np.uint64(2**64 - 1),
        "attrs": {"groups": np.int64(7)},
    }
    device, graph = echo(), graph_of(np.zeros((2, 3), FLOAT), **attrs)
    assert device.declines(graph) == {
        graph.nodes[0].id: "kind naïve float32[6] float32[6]cd "
        "op=add pads=1,2,3,4, clip=0.50,inf, last=1, dtype=int8 axes= value=-1, attrs.groups=7,"
    }
    large = graph_of(np.zeros(20000, FLOAT))
    assert list(device.declines(large).values()) == ["kind naïve float32[20000] float32[20000]c"]


def test_a_node_says_whether_it_is_exact(echo):
    graph = graph_of(np.zeros(2, FLOAT))
    graph.nodes[0].exact = True
    assert echo().declines(graph)[graph.nodes[0].id].endswith(" exactly")


def test_a_strided_constant_arrives_contiguous_and_outlives_the_graph(echo):
    device, expected = echo(), np.arange(60000, dtype=FLOAT).reshape(200, 300).T
    program = device.compile(graph_of(expected))
    gc.collect()
    found = np.empty(expected.shape, FLOAT)
    program.run([np.ones_like(found)], [found])
    np.testing.assert_array_equal(found, expected)
    assert device.stats() == {"memory_bytes": 1}
    program.close()
    program.close()
    assert device.stats() == {"memory_bytes": 0}


@pytest.mark.parametrize(
    ("macro", "error"),
    [
        ("ON_OPEN=FAIL(FERRULE_UNAVAILABLE)", BackendUnavailable),
        ("ON_OPEN=FAIL(FERRULE_BAD_SETTING)", ConfigError),
        ("ON_COMPILE=FAIL(FERRULE_FAILED)", DeviceError),
        ("ON_RUN=FAIL(FERRULE_BAD_INPUT)", InputError),
        ("ON_RUN=FAIL(77)", DeviceError),
    ],
)
def test_errors_cross_as_a_code_and_a_text(echo, macro, error):
    array = np.zeros(2, FLOAT)
    with pytest.raises(error, match=r"(?s)echo.*it broke.*mend it"):
        echo(macro).compile(graph_of(array)).run([array], [array.copy()])


@pytest.mark.parametrize(
    ("statement", "nodes", "reason"), [('reasons[1] = "big"', [1], "big"), ("", [0, 1], "it broke")]
)
def test_compile_hands_nodes_back(echo, statement, nodes, reason):
    graph = graph_of(np.zeros(2, FLOAT))
    with pytest.raises(Declined) as caught:
        echo(f"ON_COMPILE={statement}; FAIL(FERRULE_DECLINED)").compile(graph)
    assert (caught.value.nodes, caught.value.reason) == ([graph.nodes[i].id for i in nodes], reason)


@pytest.mark.parametrize(
    ("macro", "reason"),
    [
        ("ON_ENTRY=table.abi_version = 2", "is built for ABI version 2, and this Ferrule has 1"),
        ("ON_ENTRY=return NULL", "refuses this Ferrule's ABI version, 1"),
        ("ferrule_backend_v1=ferrule_backend_v2", "lacks the symbol ferrule_backend_v1"),
        ("ON_ENTRY=table.run = NULL", "ABI table without run"),
        ("ON_ENTRY=table.size = offsetof(ferrule_backend, close)", "ABI table without close"),
        ('ON_ENTRY=table.name = "../x"', "has the name '../x'"),
        (declaring('{"level", "integer"}'), "declares the setting 'level' wrongly: its type is 'integer'"),
        (declaring('{"level", "int", "high"}'), "expected a whole number"),
        (declaring('{0, "int"}'), "declares the setting None wrongly"),
        ("ON_ENTRY=abort()", "crashed with SIGABRT while loading"),
        ("ON_OPEN=exit(0)", "ended the process with exit(0) while opening its device"),
    ],
)
def test_a_bad_library_is_explained(echo, tmp_path, macro, reason):
    with pytest.raises(BackendUnavailable) as caught:
        echo(macro)
    assert reason in caught.value.reason
    assert [attempt.path for attempt in caught.value.tried] == [str(tmp_path / "libferrule_echo.so")]


@pytest.mark.parametrize(
    ("size", "stats"), [("offsetof(ferrule_backend, memory_bytes)", []), ("4096", ["memory_bytes"])]
)
def test_a_table_may_be_shorter_or_longer_than_ours(echo, size, stats):
    assert list(echo(f"ON_ENTRY=table.size = {size}").stats()) == stats


def test_the_layout_of_version_1_never_changes():
    from ferrule.registry.native.abi import ffi

    pinned = {
        "error": "text fix",
        "attr": "name text count floats ints",
        "value": "id dtype rank shape is_constant data",
        "node": "kind name input_count inputs output_count outputs attr_count attrs",
        "setting": "name type default_value help secret",
        "graph": "size value_count values node_count nodes input_count inputs output_count outputs",
        "settings": "size threads precision memory power cache_dir option_count options",
        "device_info": "size name kind version precision emulated",
        "backend": "size abi_version name open declines compile run free_program close memory_bytes",
    }
    for struct, text in pinned.items():
        fields, names = [name for name, _ in ffi.typeof(f"ferrule_{struct}").fields], text.split()
        assert (fields[: len(names)] if names[0] == "size" else fields) == names


@pytest.mark.parametrize(("compiler", "flags"), [("cc", ["-xc", "-std=c99"]), ("c++", ["-xc++", "-std=c++11"])])
def test_the_header_stands_alone(compiler, flags):
    require(shutil.which(compiler), "needs compilers (build-essential)")
    command = [compiler, *flags, "-Wall", "-Wextra", "-pedantic", "-fsyntax-only", f"-I{get_include()}", "-"]
    done = subprocess.run(command, input="#include <ferrule.h>\n", text=True, capture_output=True)
    assert (done.returncode, done.stderr) == (0, "")
