"""Finding the library and choosing devices."""

import pytest

import ferrule
from ferrule_nnapi import drivers
from tests.compiler import build_library, on_load
from tests.nnapi.graphs import open_device
from tests.nnapi.models import classifier
from tests.nnapi.standin import CPU, GPU, OTHER, Pose

REFERENCE = Pose("nnapi-reference", CPU)
PHONE = [REFERENCE, Pose("acme-cpu", CPU), Pose("acme-gpu", GPU, 30), Pose("acme-misc", OTHER), Pose("acme-dsp")]


def unavailable(config):
    with pytest.raises(ferrule.BackendUnavailable) as raised:
        ferrule.load(classifier(), backend="nnapi", config=config)
    return raised.value


def test_off_android_it_says_so_and_lists_what_was_tried(monkeypatch):
    monkeypatch.delenv("FERRULE_NNAPI_LIBRARY_PATH", raising=False)
    error = unavailable({})
    assert "not Android" in error.reason
    assert [attempt.path for attempt in error.tried] == list(drivers.DEFAULT_PATHS)
    assert "opencl" in error.fix


def test_a_library_from_before_android_10_is_skipped_with_the_symbol_named(pose, tmp_path):
    old = build_library(tmp_path / drivers.LIBRARY, "int ANeuralNetworksModel_create(void) { return 0; }")
    error = unavailable({"nnapi": {"library_path": [str(old)]}})
    assert "Android 10" in error.reason
    assert "ANeuralNetworks_getDeviceCount" in error.tried[0].outcome
    with open_device({"nnapi": {"library_path": [str(old), str(pose().path.parent)]}}) as device:
        assert [attempt.outcome.startswith("works") for attempt in device.tried] == [False, True]


def test_a_library_that_crashes_leaves_the_process_alive(tmp_path):
    broken = build_library(tmp_path / drivers.LIBRARY, on_load("raise(SIGSEGV);"))
    assert [attempt.path for attempt in unavailable({"nnapi": {"library_path": [str(broken)]}}).tried] == [str(broken)]


def test_devices_are_listed_with_type_version_and_level(pose):
    (nnapi,) = [backend for backend in ferrule.backends(pose(*PHONE).config()) if backend.name == "nnapi"]
    listed = {device.name: device for device in nnapi.devices}
    assert nnapi.devices[0].name == "acme-dsp"
    assert len(listed) == len(PHONE)
    assert (listed["acme-gpu"].kind, listed["acme-gpu"].version) == ("gpu", "1.0, feature level 30")
    assert [device.name for device in nnapi.devices if device.emulated] == ["nnapi-reference"]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [(None, "acme-dsp"), (2, "acme-gpu"), ("gpu", "acme-gpu"), ("cpu", "acme-cpu"), ("MISC", "acme-misc")]
    + [(name, "nnapi-reference") for name in (0, "nnapi-reference", "reference")],
)
def test_the_setting_chooses_the_device(pose, wanted, expected):
    standin = pose(*PHONE)
    ferrule.load(classifier(), backend="nnapi", config=standin.config(device=wanted)).close()
    assert standin.seen("devices") == [expected]


def test_the_reference_device_is_used_only_when_named(pose):
    error = unavailable(pose(REFERENCE).config())
    assert "no accelerator" in error.reason
    assert "FERRULE_NNAPI_DEVICE=nnapi-reference" in error.fix


def test_auto_never_prefers_the_reference_device(pose):
    with ferrule.load(classifier(), backend="auto", config=pose(REFERENCE).config(device="nnapi-reference")) as session:
        assert "nnapi" not in {placed.backend for placed in session.placement()}


@pytest.mark.parametrize("wanted", [5, "hexagon"])
def test_a_device_that_is_not_there_is_an_error_that_lists_them(pose, wanted):
    error = unavailable(pose(*PHONE).config(device=wanted))
    assert all(f"{index}: {device.name}" in error.reason for index, device in enumerate(PHONE))
