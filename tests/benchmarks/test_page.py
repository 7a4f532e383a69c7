import re
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner

from benchmarks import __main__ as command
from benchmarks import page
from benchmarks.machine import Machine
from benchmarks.results import Figure, Row
from benchmarks.suites import SUITES

MACHINE = Machine("A processor", "AVX2", 2, 0.0, None, {"onnxruntime": "9.9", "mnn": "8.8"}, "A name")


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    for name in ("README", "RESULTS"):
        monkeypatch.setattr(page, name, tmp_path / shutil.copy(getattr(page, name), tmp_path))


def rows(table, ratio, threads=(1, 2)):
    figures = {"ferrule": Figure.of([10]), "onnxruntime": Figure.of([10 * ratio])}
    return [Row(table, "a.onnx", count, "onnxruntime", figures=figures) for count in threads]


def sections():
    text = page.RESULTS.read_text(encoding="utf-8")
    marked = r"<!-- figures: (.*?) -->(.*?)<!-- end -->"
    return dict(re.findall(marked, text, re.DOTALL), prose=re.sub(marked, "", text, flags=re.DOTALL))


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_replaces_only_its_own_section(suite):
    before = sections()
    page.record_suite(suite, MACHINE, rows(suite, 7.77), "first")
    page.record_suite(suite, MACHINE, rows(suite, 2), "second")
    after = sections()
    assert {name for name in before if before[name] != after[name]} == {suite, "machines"}
    assert "| a.onnx | 2 | 10.0 | 20.0 |" in after[suite] and "77.7" not in after[suite]
    assert "A name, AVX2; onnxruntime 9.9; `second`." in after[suite]
    assert after["machines"].replace("| A name | A processor | 2 |  |\n", "", 1) == before["machines"]


def test_each_processor_keeps_its_row():
    before = sections()["processors"].splitlines()
    page.record_processor("fp32", MACHINE, rows("fp32", 3, [1]))
    page.record_processor("int8", MACHINE, [replace(rows("int8", 4)[0], model="minilm_int8.onnx")])
    page.record_processor("fp32", MACHINE, rows("fp32", 2, [1]))
    after = sections()["processors"].splitlines()
    after.remove("| A name | AVX2 | 1 | 2.00 (2.00) |  | 4.00 |")
    assert after == before


def test_the_readme_follows():
    page.record_suite("sizes", MACHINE, rows("sizes", 3, [1]) + rows("sizes", 2, [2]), "")
    row = "| Every call a new size | 3.00 (3.00) | 2.00 (2.00) | onnxruntime | A name |"
    assert row in page.README.read_text(encoding="utf-8")


def test_the_readme_holds_each_model_to_its_strongest_peer():
    measured = [*rows("sizes", 8, [1]), *rows("sizes", 2, [1]), *rows("sizes", 9, [2])]
    for row in measured:
        row.figures["mnn"] = Figure.of([45])
    page.record_suite("sizes", MACHINE, measured, "")
    row = "| Every call a new size | 3.00 (2.00) | 4.50 (4.50) | MNN, onnxruntime | A name |"
    assert row in page.README.read_text(encoding="utf-8")


def test_a_page_that_has_lost_a_mark_is_left_alone():
    text = "<!-- figures: fp32 -->\nProse\n<!-- figures: int8 -->\n<!-- end -->"
    page.RESULTS.write_text(text)
    with pytest.raises(LookupError, match="fp32"):
        page.replace(page.RESULTS, "fp32", "new")
    assert page.RESULTS.read_text() == text


@pytest.mark.parametrize(
    ("options", "notes", "status", "changed"),
    [
        ([], {}, 0, {"fp32", "processors", "machines"}),
        (["-t", "4"], {}, 0, {"processors", "machines"}),
        ([], {"ferrule": "not timed: wrong result"}, 1, set()),
        (["-m", "resnet"], {}, 2, set()),
    ],
)
def test_only_whole_and_right_suites_are_recorded(monkeypatch, options, notes, status, changed):
    def measure(arena, suite, model, peers):
        return [replace(rows(suite, 2, [arena.threads])[0], notes=notes)]

    monkeypatch.setattr(command, "_measure", measure)
    monkeypatch.setattr(command, "level_the_field", lambda: None)
    monkeypatch.setattr(command.signal, "signal", lambda *_: None)
    monkeypatch.setattr(command.machine, "describe", lambda _: MACHINE)
    before = sections()
    assert CliRunner().invoke(command.main, ["fp32", "--record", *options]).exit_code == status
    assert {name for name, text in sections().items() if text != before[name]} == changed
