import inspect
import re
from pathlib import Path

import ferrule
from tests.settings.support import load_settings, setting_names

PAGE = (Path(__file__).parents[2] / "docs/settings.md").read_text()


def test_the_reference_lists_exactly_the_settings():
    arguments = setting_names() & inspect.signature(ferrule.load).parameters.keys()
    assert all(f"`{name}`" in PAGE for name in arguments)
    assert sorted(re.findall(r"^\| `([\w.]+)` \|", PAGE, re.MULTILINE)) == sorted(setting_names() - arguments)


def test_the_example_file_loads(tmp_path, monkeypatch):
    (tmp_path / "example.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    monkeypatch.setenv("FERRULE_CONFIG", str(tmp_path / "example.toml"))
    assert load_settings().backend == ("opencl", "cpu")
