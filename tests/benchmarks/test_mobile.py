"""The reading of Mesa's figures, and their weighing. Mesa itself is left to the benchmark."""

import pytest

from benchmarks.mobile.mesa import CompilerFigures, read_figures
from benchmarks.mobile.work import further_accesses

MALI = """MESA_SHADER_KERNEL shader: 55 instrs, 3.500000 cycles, 0.062500 fma, 3.000000 ls, 512 code size, 2 threads, \
1 loops, 4:9 spills:fills, 0 spill cost, 15 registers used, 4 uniforms used
@private 32
"""
ADRENO = """MESA: info: stp.u32 p[r0.x], r1.x, 1
MESA: info: ; CL prog 17/1: 66 instr, 21 nops, 45 non-nops, 11 mov, 4 cov, 128 dwords
MESA: info: ; CL prog 17/1: 0 last-baryf, 0 last-helper, 0 half, 7 full, 4 constlen
MESA: info: ; CL prog 17/1: 8 sstall, 3 (ss), 86 systall, 1 (sy), 2 loops
@private 512
"""
SOURCE = """__kernel void k(const int p0, __global float *p1) {
  #pragma unroll 1
  for (int i = 0; i < p0; i += 4) {
    float sum = *(__global float *)(p1 + i) + vload_half(0, p1);
  }
  #pragma unroll 1
  for (int j = 0; j < 3; j += 1) {
    if (j) {
      *(__global float *)(p1 + j) = 0;
    }
  }
}
"""


def test_both_compilers_are_read():
    assert read_figures(MALI) == CompilerFigures(registers=15, spills=4, private_bytes=32, cycles=3.5, loops=1)
    assert read_figures(ADRENO) == CompilerFigures(registers=28, spills=1, private_bytes=512, cycles=66, loops=2)


@pytest.mark.parametrize(("kept_loops", "further"), [(2, 9 * 2 + 2), (1, 9 * 2), (0, 0)])
def test_only_a_loop_that_the_compiler_has_kept_adds_its_trips(kept_loops, further):
    assert further_accesses(SOURCE, {"p0": 40}, kept_loops) == further
