"""What programs call and what users store keeps working from one release to the next."""

import shutil
import tomllib
from pathlib import Path

import pytest

from ferrule.settings import load_settings
from ferrule_opencl.cache import DiskCache
from tests.isolation import isolated  # noqa: F401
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


def test_a_stored_tuning_file_opens(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("tuning-0.1"), tmp_path / "cache")
    assert DiskCache(folder, "a device").get("tuning", "a layer") == b"a tile"
