import re
import sys
from importlib import metadata
from pathlib import Path

import pytest
from click.testing import CliRunner

import ferrule
from ferrule.cli import main
from ferrule.errors import BackendUnavailable, ConfigError
from ferrule.registry.discovery import backends, open_backend, open_preferred, plugins
from ferrule.settings import load_settings
from tests.discovery.support import negation

PLUGIN = """
from ferrule.plugin import Backend, Device, DeviceInfo, hookimpl

closed = []

class Pretend(Device):
    info = DeviceInfo("Pretend", {kind!r}, {emulated})
    declines = compile = None

    def close(self):
        closed.append(self)

class Plugin(Backend):
    name = {name!r}
    api_version = {version}

    def open(self, settings):
        device = Pretend()
        device.options = settings.section(self.name, defaults={{"level": 1}})
        {on_open}
        return device

@hookimpl
def ferrule_backends():
    return [Plugin()]
"""


def plugin(name="acme", kind="gpu", emulated=False, version=1, on_open=""):
    return PLUGIN.format(name=name, kind=kind, emulated=emulated, version=version, on_open=on_open)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package with an entry point. Our driver plugins are left out, as on a plain install."""

    def install(name, source):
        site = tmp_path / name
        info = site / f"plugin_{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: plugin-{name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[ferrule]\n{name} = plugin_{name}\n")
        (site / f"plugin_{name}.py").write_text(source)
        monkeypatch.syspath_prepend(site)

    everything = plugins.entry_points
    monkeypatch.setattr(plugins, "entry_points", lambda: [e for e in everything() if e.name not in ("opencl", "nnapi")])
    yield install
    for name in [name for name in sys.modules if name.startswith("plugin_")]:
        del sys.modules[name]


def listing(config=None):
    return {info.name: info for info in backends(config)}


def preferred(backend):
    devices = open_preferred(load_settings(backend=backend))
    for device in devices.values():
        device.close()
    return list(devices)


def test_an_installed_plugin_is_found_though_nothing_imports_it(install):
    install("acme", plugin())
    info = listing()["acme"]
    assert (info.available, info.reason, [device.name for device in info.devices]) == (True, None, ["Pretend"])
    assert len(sys.modules["plugin_acme"].closed) == 1


def test_a_backend_need_not_have_its_entry_points_name(install):
    install("bundle", plugin("acme"))
    assert preferred("acme") == ["acme"]


def test_opening_cpu_imports_no_other_plugin(install):
    install("acme", plugin())
    assert preferred("cpu") == ["cpu"]
    assert "plugin_acme" not in sys.modules


def test_our_own_plugin_is_listed_when_it_is_not_installed(install):
    info = listing()["opencl"]
    assert (info.available, info.reason) == (False, "its plugin is not installed")
    assert "ferrule-opencl" in info.fix
    with pytest.raises(BackendUnavailable, match="not installed"):
        preferred("opencl")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import absent_module", "failed to import: ModuleNotFoundError: No module named 'absent_module'"),
        ("def (", "failed to import: SyntaxError"),
        ("raise SystemExit(0)", "failed to import: SystemExit"),
        ("import os; os._exit(0)", "ended the process with exit(0) while loading"),
        ("import os; os.abort()", "crashed with SIGABRT while loading"),
        (plugin().replace("[Plugin()]", "1 / 0"), "failed in ferrule_backends(): ZeroDivisionError"),
        (plugin().replace("@hookimpl", ""), "gave no backend"),
        (plugin().replace("[Plugin()]", "[Plugin]"), "gave no backend"),
        (plugin(version=99), "built for plugin API version 99"),
        (plugin(version="'1.0'"), "built for plugin API version '1.0'"),
        (plugin(on_open="raise OSError('no bus')"), "failed while opening: OSError('no bus')"),
        (plugin(on_open="return None"), "gave no Device"),
    ],
    ids=lambda text: text[:24].strip(),
)
def test_a_broken_plugin_is_explained_and_stops_no_other(install, source, reason):
    install("acme", source)
    install("zenith", plugin("zenith"))
    found = listing()
    assert reason in found["acme"].reason
    assert found["acme"].fix
    assert [found[name].available for name in ("acme", "zenith", "cpu")] == [False, True, True]
    assert preferred("auto") == ["zenith", "cpu"]
    with pytest.raises(BackendUnavailable) as caught:
        preferred("acme")
    assert caught.value.reason == found["acme"].reason


def test_a_package_with_damaged_metadata_stops_no_backend(install, tmp_path):
    install("acme", plugin())
    next(tmp_path.glob("acme/*/entry_points.txt")).write_text("[ferrule]\nno equals sign\n")
    with pytest.raises(TypeError):
        metadata.entry_points(group="ferrule")
    assert preferred("cpu") == ["cpu"]
    assert "entry_points.txt" in listing()["plugin-acme"].reason


@pytest.mark.parametrize(("name", "advice"), [("OpenCl", "Did you mean 'opencl'"), ("gpu", "For a GPU, use 'opencl'")])
def test_an_unknown_name_gets_the_one_that_was_meant(install, name, advice):
    with pytest.raises(BackendUnavailable, match=advice):
        preferred(name)


@pytest.mark.parametrize("name", ["cpu", "auto", "host"])
def test_a_plugin_cannot_take_a_name_that_is_in_use(install, name):
    install("acme", plugin(name))
    found = listing()
    assert found["cpu"].devices[0].name != "Pretend"
    assert found[f"{name} (plugin_acme)"].reason == f"the name {name!r} is taken"


def test_auto_takes_real_accelerators_only(install):
    install("soft", plugin("soft", emulated=True))
    install("blas", plugin("blas", kind="cpu"))
    assert preferred("auto") == ["cpu"]
    assert len(sys.modules["plugin_soft"].closed) == 1
    install("npu", plugin("npu", kind="accelerator"))
    assert preferred("auto") == ["npu", "cpu"]
    assert preferred(["soft", "auto", "cpu"]) == ["soft", "npu", "cpu"]


def test_auto_prefers_cpu_to_pocl():
    info = listing()["opencl"]
    if info.available and not info.devices[0].emulated:
        pytest.skip("this machine has a real OpenCL device")
    assert preferred("auto") == ["cpu"]


def test_a_device_that_fails_to_close_stops_no_listing(install):
    install("acme", plugin(on_open="device.close = lambda: 1 / 0"))
    with pytest.warns(RuntimeWarning, match="failed to close"):
        assert listing()["cpu"].available


def test_a_failure_closes_what_was_opened(install):
    install("acme", plugin())
    with pytest.raises(BackendUnavailable):
        preferred(["acme", "opencl"])
    assert len(sys.modules["plugin_acme"].closed) == 1


def test_a_plugin_has_a_section_of_its_own(install):
    install("acme", plugin())
    assert open_backend("acme", load_settings()).options == {"level": 1}
    assert open_backend("acme", load_settings({"acme": {"level": 3}})).options == {"level": 3}
    with pytest.raises(ConfigError, match="Did you mean 'level'"):
        open_backend("acme", load_settings({"acme": {"levle": 3}}))
    with pytest.raises(ConfigError, match="Did you mean 'acme'"):
        backends({"acne": {"level": 3}})


def test_a_settings_file_opens_without_the_plugins_of_its_sections(install, monkeypatch):
    monkeypatch.setenv("FERRULE_CONFIG", str(Path(__file__).parents[1] / "surface/settings-0.1.toml"))
    assert {record.backend for record in ferrule.load(negation(), backend="cpu").placement()} == {"cpu"}
    assert "opencl.tuning" in command("doctor")


DECLARING = """
from ferrule.plugin import Setting

Plugin.declared_settings = [Setting("level", int, 7, "How hard it tries"), Setting("key", str, secret=True)]
Plugin.cache_files = [("Acme blobs", "acme/*.blob")]
Plugin.driver_variables = ["ACME_BUS_*"]
"""


def command(*arguments, **variables):
    done = CliRunner().invoke(main, arguments, env=variables)
    assert done.exit_code == 0, done.output
    return done.output


def test_what_a_plugin_declares_has_a_place_in_doctor(install):
    install("acme", plugin().replace(', defaults={"level": 1}', "") + DECLARING)
    text = command("doctor", FERRULE_ACME_KEY="hunter2", FERRULE_ACME_LEVLE="1", ACME_BUS_ID="4")
    assert re.search(r"acme\.level +7  \(default\)\n +How hard it tries", text)
    assert re.search(r"acme\.key .*not shown.*FERRULE_ACME_KEY", text)
    assert "Did you mean FERRULE_ACME_LEVEL" in text
    assert "ACME_BUS_ID=4" in text
    assert "hunter2" not in text + command("doctor", "--json", FERRULE_ACME_KEY="hunter2")


def test_a_plugins_files_are_cleared_with_the_cache(install, tmp_path):
    install("acme", plugin() + DECLARING)
    for name in ("a.blob", "notes.txt"):
        (tmp_path / "acme" / name).touch()
    assert "Acme blobs" in command("cache", "clear", FERRULE_CACHE_DIR=str(tmp_path))
    assert [(tmp_path / "acme" / name).exists() for name in ("a.blob", "notes.txt")] == [False, True]
