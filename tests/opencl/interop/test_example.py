import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples" / "gpu_pipeline.py"


@pytest.mark.timeout(1200)
def test_the_pipeline_keeps_the_person_and_replaces_the_background(tmp_path, device):
    subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, check=True)
    before, after = (
        np.array(Image.open(p)) for p in (get_sample_data("grace_hopper.jpg", False), tmp_path / "blended.png")
    )
    face, corner = np.s_[200:280, 220:300], np.s_[:60, -60:]
    np.testing.assert_allclose(after[face], before[face], atol=8)
    np.testing.assert_allclose(after[corner], np.broadcast_to([0, 160, 80], after[corner].shape), atol=8)
