"""What the driver is asked to do. PoCL writes down every command that it runs."""

import os
import re
import subprocess
import sys
from collections import Counter

import pyopencl
import pytest

import ferrule
from ferrule_opencl import device as device_module
from ferrule_opencl.driver import cl, hints, queues, replay
from ferrule_opencl.driver.binding import NULL, Library, ffi
from tests.opencl.interop.models import X, assert_close, layer, layer_model, load

RUNS = """
import sys, pyopencl as cl, pyopencl.array as cla
from tests.opencl.interop.models import X, layer_model, load
(platform,) = [p for p in cl.get_platforms() if "Portable" in p.name][:1]
queue = cl.CommandQueue(cl.Context(platform.get_devices()[:1]))
session, x = load(layer_model(), queue), cla.to_device(queue, X)
y = x if sys.argv[2] == "fed back" else cla.empty_like(x)
for _ in range(int(sys.argv[1])):
    session.run(X) if sys.argv[2] == "host" else session.run(x, out={"Tanh1": y})
    queue.finish()
"""


def commands(tmp_path, runs, where):
    log = tmp_path / f"{where}{runs}.log"
    tracing = {"POCL_TRACING": "text", "POCL_TRACING_OPT": str(log)}
    subprocess.run([sys.executable, "-c", RUNS, str(runs), where], env=os.environ | tracing, check=True)
    completed = "\n".join(line for line in log.read_text().lower().splitlines() if "complete" in line)
    return Counter(re.findall(r"\b(?:read|write|copy|map)_(?:buffer|image)\b", completed))


def test_a_run_from_device_to_device_copies_only_what_is_fed_back(tmp_path, device):
    set_up = commands(tmp_path, 0, "device")
    assert commands(tmp_path, 10, "device") - set_up == {}
    assert commands(tmp_path, 10, "fed back") - set_up == {"copy_buffer": 10}
    assert commands(tmp_path, 10, "host") - set_up == {"read_buffer": 10, "write_buffer": 10}


@pytest.mark.parametrize("wanted", [True, False])
def test_later_runs_are_replayed_with_new_inputs(wanted):
    session = ferrule.load(layer_model(), backend="opencl", config={"opencl": {"replay": wanted}})
    device = session._devices.opened["opencl"]
    if "cl_khr_command_buffer" not in device.context.extensions or device.target.leaks_recordings:
        pytest.skip("the driver has no sound command buffers")
    for factor in range(20):
        assert_close(session.run(X * factor / 9)["Tanh1"], layer(X * factor / 9))
    assert bool(session.stats()["replays"]) == wanted


def test_nothing_is_recorded_on_intels_cpu_runtime(monkeypatch, device, queue):
    if not device.type & pyopencl.device_type.CPU:
        pytest.skip("a CPU device stands in for Intel's")
    text = Library.text
    monkeypatch.setattr(
        Library, "text", lambda *given: "Intel(R) OpenCL" if given[-1] == cl.PLATFORM_NAME else text(*given)
    )
    session = load(layer_model(), queue)
    for _ in range(5):
        assert_close(session.run(X)["Tanh1"], layer(X))
    assert session.stats()["replays"] == 0


@pytest.mark.parametrize("room", [1000, 0])
def test_qualcomms_recordings_on_a_stand_in(monkeypatch, room):
    """Launches on the recordable queue are kept, and enqueued on the real one at each replay."""
    monkeypatch.setattr(device_module, "ways_to_record", lambda _: [replay.RECORDABLE_QUEUES])
    session = ferrule.load(layer_model(), backend="opencl")
    context = session._devices.opened["opencl"].context
    library, kept, states = context.library, [], []
    launch, mark = map(library.function, ("clEnqueueNDRangeKernel", "clEnqueueMarkerWithWaitList"))
    recorder = queues.new_queue(context, 0)

    def enqueue_recording(queue, recording, *rest):
        assert states == ["ended"] and len(rest) == 11
        return sum(launch(queue, *arguments) for arguments in kept) or mark(queue, 0, NULL, rest[-1])

    stand_ins = {
        "clNewRecordingQCOM": lambda queue, status: ffi.cast("ptr", 1),
        "clEndRecordingQCOM": lambda recording: states.append("ended"),
        "clReleaseRecordingQCOM": lambda recording: states.append("released"),
        "clEnqueueRecordingQCOM": enqueue_recording,
        "clEnqueueNDRangeKernel": lambda q, *rest: kept.append(rest) if q == recorder.handle else launch(q, *rest),
    }
    monkeypatch.setattr(context, "extensions", ["cl_qcom_recordable_queues"])
    monkeypatch.setattr(replay, "new_queue", lambda _, properties: {replay._RECORDABLE_QUEUE: recorder}[properties])
    monkeypatch.setattr(Library, "add_extension", lambda *_: None)
    number = library.number
    limit = cl.DEVICE_RECORDABLE_QUEUE_MAX_SIZE
    monkeypatch.setattr(library, "number", lambda *given: room if given[-1] == limit else number(*given))
    monkeypatch.setattr(library, "_functions", library._functions | stand_ins)
    for factor in range(20):
        assert_close(session.run(X * factor / 9)["Tanh1"], layer(X * factor / 9))
    assert (bool(session.stats()["replays"]), session.stats()["features_refused"]) == (bool(room), 0)
    session.close()
    assert states == (["ended", "released"] if room else [])


def test_power_becomes_the_hints_that_a_driver_lists():
    everything = ["cl_khr_priority_hints", "cl_khr_throttle_hints", "cl_qcom_perf_hint"]
    assert hints.queue_properties("low", everything) == [0x1096, 4, 0x1097, 4]
    assert hints.queue_properties("high", everything[:1]) == [0x1096, 1]
    assert hints.context_properties("high", everything) == [0x40C2, 0x40C3]
    for properties in (hints.queue_properties, hints.context_properties):
        assert properties("normal", everything) == properties("low", []) == []


@pytest.mark.parametrize("power", ["low", "high"])
def test_every_power_gives_the_same_values(power, device):
    assert_close(ferrule.load(layer_model(), backend="opencl", power=power).run(X)["Tanh1"], layer(X))
