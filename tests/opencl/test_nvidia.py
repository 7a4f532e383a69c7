"""What only NVIDIA gets, as far as it can be checked without its driver. On its GPUs, chains run as they are."""

import re
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from ferrule.plugin import Symbols
from ferrule_opencl.compiler import chains, planner
from ferrule_opencl.compiler.codegen import hopper, ptx
from ferrule_opencl.compiler.codegen.dots import DP4A
from ferrule_opencl.compiler.kernels import is_product
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from ferrule_opencl.driver import programs
from ferrule_opencl.runtime.builder import program_source
from tests.opencl.integer_sketch import IntegerSketch
from tests.opencl.portable_ptx import write_out_ptx
from tests.opencl.simulated_hopper import find_clang
from tests.opencl.sketch import H100, VENDOR, Sketch, opened, planned_only
from tests.support import require


def blocks(count, side):
    """Stages of different sizes reuse buffers, so a group that ran early or read a stale line would show."""
    s = Sketch()
    x = s.input(1, side, side, 16)
    for _ in range(count):
        wide = s.relu(s.conv(x, 48, taps=3, pad=1))
        x = s.map("add", x, s.conv(s.conv(wide, 48, taps=3, pad=1, groups=48), 16))
        x = s.map("sub", x, s.node("reduce", x, op="mean", axes=(1, 2)))
    return s


def check_run_after_run(sketch, device, runs, tolerance=2e-5):
    program = sketch.check(device, tolerance)
    assert len(program.schedule.launched) <= len(program.schedule.separate) / 4
    (given,) = sketch.arrays.values()
    results = []
    for _ in range(runs):
        given *= -1
        results.append(hash(sketch.run(program)[0].tobytes()))
    assert len(set(results[::2])) == len(set(results[1::2])) == 1


def test_chains_give_the_same_results_run_after_run():
    with opened() as device:
        if not device.target.chains:
            pytest.skip("chains need an NVIDIA GPU")
        check_run_after_run(blocks(8, 40), device, 2000)


def test_chains_with_their_counters_in_portable_atomics(monkeypatch):
    """OpenCL C has no barrier for part of a group, so here every stage fills its groups."""
    write_out_ptx(monkeypatch)
    monkeypatch.setattr(chains, "GROUP_SIZE", 64)
    tile = Tile("direct", 1, 4, 16, 4, 1, 1)
    with opened(vendor=VENDOR["cpu"], chains=True, tensor_cores=False, warpgroups=False, compute_units=1000) as device:
        if device.info.kind != "cpu":
            pytest.skip("OpenCL does not promise that a GPU's groups see one another's stores")
        device._tuner.tune = lambda steps: dict.fromkeys(filter(is_product, steps), tile)
        check_run_after_run(blocks(3, 9), device, 50)


def kernels_for_an_h100(sketch, precision, monkeypatch, tensor_cores=True, warpgroups=False):
    """What would be launched. Nothing is built."""
    planned_only(monkeypatch)
    written, write = [], planner._Writer.write
    features = {"tensor_cores": tensor_cores, "chains": True, "dot_products": (DP4A,)}
    features |= {"warpgroups": warpgroups, "acquire_fences": warpgroups}
    with monkeypatch.context() as patch, opened(precision, **features, **H100) as device:
        patch.setattr(planner._Writer, "write", lambda *given: written.append(write(*given)) or written[-1])
        device._plan(sketch.graph(), Symbols())
    return written[0]


def test_chains_keep_the_order_and_leave_out_what_is_too_large(monkeypatch):
    s = blocks(4, 12)
    s.relu(s.input(1200, 1024))
    kernels = kernels_for_an_h100(s, "fp32", monkeypatch)
    *joined, alone = kernels.launched
    assert all(isinstance(kernel, chains.Chain) for kernel in joined)
    assert [*(stage for chain in joined for stage in chain.stages), alone] == kernels.separate
    assert all(chain.groups == sum(stage.groups for stage in chain.stages) for chain in joined)
    assert all(chain.local_bytes <= H100["local_bytes"] for chain in joined)


def transformer(rows):
    s = Sketch()
    x = s.dense(s.input(1, rows, 64), 384)
    q, k, v = (s.reshape(s.dense(x, 384), 1, rows, 12, 32) for _ in range(3))
    s.node("attention", q, k, v, scale=0.2)
    return s


def assemble(kernels, architecture, folder):
    """What NVIDIA's assembler says of the kernels. clang makes the PTX, and leaves OpenCL's built-ins as calls."""
    clang = find_clang()
    ptxas = Path(sysconfig.get_path("purelib"), "nvidia/cuda_nvcc/bin/ptxas")
    require(ptxas.exists(), "it needs ptxas, from the package nvidia-cuda-nvcc-cu12")
    source = program_source(kernels, replace(kernels[0].target, doubles=False))
    command = [clang, "-x", "cl", "-cl-std=CL1.2", "--target=nvptx64-nvidia-cuda", "-O1", "-w", "-S", "-o-", "-"]
    # The quick declarations of clang 14 hide vloada_half4 unless the target has cl_khr_fp16. Its full header has it.
    command += ["-cl-no-stdinc", "-Xclang", "-finclude-default-header"]
    command += [f"-march={min(architecture, 'sm_80')}", "-Xclang", "-target-feature", "-Xclang", "+ptx70"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr[-3000:]
    text = compiled.stdout
    if architecture == "sm_90a":
        # clang knows no newer target than sm_80.
        text = re.sub(r"\.version \S+", ".version 8.6", text).replace(".target sm_80", ".target sm_90")
        text = programs.uncovered(text.encode()).decode()
    (folder / "kernels.ptx").write_text(text)
    command = [ptxas, "--compile-only", "-O0", f"-arch={architecture}", "kernels.ptx"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_nvidias_assembler_takes_all_of_the_inline_ptx(monkeypatch, tmp_path):
    kernels = kernels_for_an_h100(transformer(16), "fp16", monkeypatch).launched
    every_helper = {ptx.HALVES, ptx.MMA, ptx.SHUFFLE, ptx.TICKETS}
    assert every_helper <= {helper for kernel in kernels for helper in kernel.helpers}
    done = assemble(kernels, "sm_80", tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "bar.sync 1, " in (tmp_path / "kernels.ptx").read_text()
    assert "requires .target sm_80" in assemble(kernels, "sm_75", tmp_path).stderr


@pytest.mark.parametrize(("tensor_cores", "architecture"), [(True, "sm_80"), (False, "sm_70")])
def test_nvidias_assembler_takes_the_instructions_for_bytes(tensor_cores, architecture, monkeypatch, tmp_path):
    s = IntegerSketch()
    s.convolved(s.convolved(s.operand(1, 6, 6, 32), 32, (3, 3), groups=32), 32, zeros="one")
    kernels = kernels_for_an_h100(s, "fp32", monkeypatch, tensor_cores).launched
    helpers = {helper for kernel in kernels for helper in kernel.helpers}
    assert {ptx.DOT_WORD, ptx.PICK_BYTES} <= helpers and (ptx.INTEGER_MMA in helpers) == tensor_cores
    done = assemble(kernels, architecture, tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_card_without_tensor_cores_gets_no_newer_instruction(precision, monkeypatch, tmp_path):
    for sketch in (transformer(16), blocks(1, 12)):
        kernels = kernels_for_an_h100(sketch, precision, monkeypatch, tensor_cores=False).launched
        done = assemble(kernels, "sm_70", tmp_path)
        assert done.returncode == 0, done.stderr[-3000:]


def feed_forward(rows, layers=3):
    s = Sketch()
    x = s.dense(s.input(1, rows, 8), 768)
    for _ in range(layers):
        q, k, v = (s.reshape(s.dense(x, 768), 1, rows, 12, 64) for _ in range(3))
        x = s.map("add", s.reshape(s.node("attention", q, k, v, scale=0.125), 1, rows, 768), x)
        x = s.dense(s.map("gelu", s.dense(x, 2048)), 768)
    return s


def test_nvidias_assembler_takes_a_hoppers_chain_after_its_second_build(monkeypatch, tmp_path):
    (chain, *_) = kernels_for_an_h100(feed_forward(128), "fp16", monkeypatch, warpgroups=True).launched
    assert {hopper.GATES, hopper.WEIGH, ptx.ACQUIRING_FENCE, ptx.PREFETCH, ptx.QUICK} <= set(chain.helpers)
    assert hopper.LOCAL_BYTES // 2 < chain.local_bytes <= hopper.LOCAL_BYTES
    done = assemble([chain], "sm_90a", tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]
    assert not re.search(r"sm_90a \S|trap;", (tmp_path / "kernels.ptx").read_text())


def test_a_hoppers_chains_give_the_same_results_run_after_run():
    """Its products start before the stage ahead of them has ended."""
    with opened("fp16") as device:
        if not device.target.warpgroups:
            pytest.skip("it needs an NVIDIA Hopper")
        check_run_after_run(feed_forward(150), device, 1000, tolerance=5e-3)
