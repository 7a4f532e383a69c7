"""Each NNAPI call fails in turn: the error is clear, nothing leaks, and a new session works."""

import gc
import os
from collections import Counter
from contextlib import closing

import pytest

import ferrule
from ferrule_nnapi import binding
from ferrule_nnapi.codes import RESULTS
from tests.nnapi.graphs import Net, open_device
from tests.nnapi.models import assert_right, classifier, image
from tests.nnapi.test_quantized_operations import weighted

OP_FAILED = 5
MODEL = classifier()


def use_a_session(standin):
    with ferrule.load(MODEL, backend="nnapi", fallback=False, precision="fp16", config=standin.config()) as session:
        session.run(image())
        session.profile(image())


def use_scales_per_channel(standin):
    net = Net()
    net.quantized("matmul", weighted(net, "uint8", (2, 8), (8, 3), "per channel"), 0.1, 0)
    with open_device(standin.config()) as device, closing(device.compile(net.graph())) as program:
        net.run(program, net.graph())


def open_files():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("level", [29, 31])
def test_every_call_fails_in_turn(pose, level):
    failed = set()
    for use in (use_a_session, use_scales_per_channel):
        standin = pose(level=level)
        use(standin)
        files = open_files()
        calls = Counter(call for call in standin.seen("call") if not call.endswith("_free"))
        for call, times in calls.items():
            for nth in range(1, times + 1):
                standin.fail(call, nth, OP_FAILED)
                with pytest.raises((ferrule.DeviceError, ferrule.BackendUnavailable)) as raised:
                    use(standin)
                # While the error is still held: no handle may wait for the garbage collector.
                assert standin.live_handles == 0, (call, nth)
                assert f"{call} returned OP_FAILED (5)" in str(raised.value)
                listing = "getDevice" in call or "Device_get" in call
                assert raised.type is ferrule.BackendUnavailable if listing else " node" in str(raised.value)
            use(standin)
        del raised
        assert open_files() == files
        failed |= {call.removeprefix(binding.PREFIX) for call in calls}
    assert failed == {*binding._REQUIRED, *["Execution_setReusable"] * (level >= 31)}


@pytest.mark.parametrize("code", [*range(1, 15), 99])
def test_a_failed_run_names_the_code_and_the_session_goes_on(pose, code):
    standin = pose()
    with ferrule.load(MODEL, backend="nnapi", config=standin.config()) as session:
        standin.fail("ANeuralNetworksExecution_burstCompute", 1, code)
        name = RESULTS[code][0] if code < 15 else "an unknown code"
        with pytest.raises(ferrule.DeviceError, match=rf"burstCompute returned {name} \({code}\) .*'softmax'"):
            session.run(image())
        assert_right(session, image())


def test_a_rejected_operation_is_named(pose):
    standin, net = pose(), Net()
    net.map("exp", net.map("abs", net.map("neg", net.input(3))))
    standin.fail("ANeuralNetworksModel_addOperation", 2, 4)
    with pytest.raises(ferrule.DeviceError, match=r"BAD_DATA \(4\) for node 'abs1' \(map\)"):
        net.reasons(standin.config())


def test_a_compilation_that_cannot_run_fails_at_load(pose):
    standin = pose()
    standin.fail("ANeuralNetworksExecution_burstCompute", 1, OP_FAILED)
    with pytest.raises(ferrule.DeviceError, match="burstCompute"):
        ferrule.load(MODEL, backend="nnapi", config=standin.config())


def test_no_shared_memory_is_a_device_error(pose, monkeypatch):
    def refuse(name):
        raise OSError(24, "Too many open files")

    monkeypatch.setattr(os, "memfd_create", refuse)
    with pytest.raises(ferrule.DeviceError, match=r"shared memory.*Too many open files"):
        ferrule.load(MODEL, backend="nnapi", config=pose().config())
