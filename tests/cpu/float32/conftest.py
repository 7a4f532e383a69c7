import pytest

from ferrule_cpu.device import CpuDevice
from ferrule_cpu.native import usable_instruction_sets

CONFIGURATIONS = [(isa, threads) for isa in usable_instruction_sets() for threads in (1, 3)]


@pytest.fixture(params=CONFIGURATIONS, ids=lambda pair: "{}-{}".format(*pair))
def device(request, monkeypatch):
    isa, threads = request.param
    monkeypatch.setenv("_FERRULE_CPU_ISA", isa)
    opened = CpuDevice(threads, power="low")
    yield opened
    opened.close()
