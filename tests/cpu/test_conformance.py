import os
import subprocess
import sys

import pytest

from ferrule_cpu.native import usable_instruction_sets
from tests.support import slow

BEST, *OTHERS = usable_instruction_sets()


@pytest.mark.parametrize("isa", [BEST, *map(slow, OTHERS)])
def test_the_conformance_suite_passes(isa):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--pyargs", "ferrule.testing"]
    environment = {**os.environ, "_FERRULE_CPU_ISA": isa}
    result = subprocess.run([*command, "--backend", "cpu"], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
