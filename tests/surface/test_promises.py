"""What programs call and what users store keeps working from one release to the next."""

import shutil
import tomllib
from pathlib import Path

import pytest

from ferrule_opencl.runtime.tuner import Tuner
from tests.isolation import isolated  # noqa: F401
from tests.opencl.sketch import VENDOR, Sketch, opened
from tests.settings.support import load_settings
from tests.surface.listing import pinned, surface


def test_nothing_public_is_taken_away_or_changed():
    assert sorted(pinned() - surface()) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(surface() - pinned()) == [], "if this is meant to stay for good: python -m tests.surface.listing"


def plain(value):
    return [*map(plain, value)] if isinstance(value, tuple) else str(value) if isinstance(value, Path) else value


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("settings-*.toml")), ids=lambda file: file.name)
def test_a_stored_settings_file_opens_whole(file, monkeypatch):
    monkeypatch.setenv("FERRULE_CONFIG", str(file))
    settings = load_settings()
    for name, stored in tomllib.loads(file.read_text()).items():
        entries = (
            {f"{name}.{key}": item for key, item in stored.items()} if isinstance(stored, dict) else {name: stored}
        )
        assert {key: plain(settings.value(key)) for key in entries} == entries


def test_a_stored_tuning_result_is_used(tmp_path, monkeypatch):
    """Its key is fixed here, since a real one follows the kernels' source. tests/opencl/test_tuner.py pins the rest."""
    shutil.copytree(Path(__file__).with_name("tuning-0.1"), tmp_path / "opencl")
    monkeypatch.setattr(Tuner, "_key", lambda *_: "a layer")
    monkeypatch.setattr(Tuner, "measure", lambda *_: pytest.fail("the layer was tuned again"))
    s = Sketch()
    s.dense(s.input(9, 16), 24)
    config = {"cache_dir": tmp_path, "opencl": {"tuning": "fast"}}
    with opened(config=config, identity="a device", vendor=VENDOR["cpu"], compute_units=2) as device:
        (kernel,) = s.kernels(s.check(device))
    assert "direct_4x16_4x1x1_u1" in kernel
