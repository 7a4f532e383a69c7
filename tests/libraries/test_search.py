import os
import shutil
import signal
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from ferrule.plugin import find_libraries, forget_probes, system_folders
from ferrule.settings import load_settings
from ferrule.system.libraries import folders
from ferrule.system.libraries.headers import own_architecture
from ferrule.system.libraries.loading import explain_load_failure
from tests.compiler import build_library, on_load
from tests.libraries.probes import ask

ANSWER = "int answer(void) { return 42; }\n"


def find(*entries, **settings):
    settings = load_settings(settings)
    return list(find_libraries(settings, entries, patterns=["libgood*"], probe=ask, variables=["DRIVER_*"]))


@pytest.fixture
def good(tmp_path):
    return build_library(tmp_path / "lib" / "libgood.so.1", ANSWER)


def test_a_file_is_probed_in_another_process(good):
    (found,) = find(good)
    assert (found.path, found.outcome, found.facts["answer"]) == (str(good), "works", 42)
    assert found.facts["pid"] != os.getpid()


def test_a_thread_may_search_after_the_main_one_has_ended(good):
    script = f"""
import threading
from tests.libraries.test_search import find
def serve():
    threading.main_thread().join()
    print(find({str(good)!r})[0].outcome)
threading.Thread(target=serve).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) == b"works\n"


def test_ctrl_c_does_not_wait_for_a_probe_that_hangs(tmp_path, request):
    # A shell starts its background jobs with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    released = tmp_path / "released"
    waits = f'kill(getppid(), SIGINT); while (access("{released}", F_OK)) usleep(10000);'
    library = build_library(tmp_path / "libgood.so", on_load(waits) + ANSWER)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        find(library)
    probing = set(threading.enumerate()) - before
    released.touch()
    for thread in probing:
        thread.join()
    assert find(library)[0].outcome == "works"


def test_a_folder_a_link_and_a_bare_name_lead_to_one_candidate(good, monkeypatch):
    (good.parent / "libgood.so.2").symlink_to(good)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(good.parent))
    assert [found.path for found in find("libgood.so.1", good.parent, good)] == [str(good)]


def test_a_bare_name_is_looked_for_in_the_current_folder_only_if_that_is_named(good, monkeypatch):
    monkeypatch.chdir(good.parent)
    monkeypatch.setenv("LD_LIBRARY_PATH", ":")
    assert [found.outcome for found in find("libgood.so.1")] == ["not found"]
    monkeypatch.setenv("LD_LIBRARY_PATH", ".")
    assert [found.outcome for found in find("libgood.so.1")] == ["works"]


def test_the_child_imports_nothing_from_the_current_folder(good, tmp_path, monkeypatch):
    for name in ("json", "cffi"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    assert find(good)[0].outcome == "works"
    assert not (tmp_path / "imported").exists()


def test_what_is_not_a_library_is_named(tmp_path):
    (tmp_path / "empty.so").touch()
    (tmp_path / "script.so").write_text("INPUT(libgood.so.1)")
    (tmp_path / "link.so").symlink_to("gone.so")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe.so")
    expected = {
        "absent.so": "not found",
        "empty.so": "is an empty file",
        "script.so": "is not a shared library for this system",
        "link.so": "is a link to gone.so, which does not exist",
        "folder": "is a folder with no library named like libgood*",
        "pipe.so": "is not a regular file",
    }
    assert [found.outcome for found in find(*(tmp_path / name for name in expected))] == list(expected.values())


@pytest.mark.parametrize("size", [4, 40, 200, 5000])
def test_a_truncated_library_is_never_loaded(good, size):
    os.truncate(good, size)
    (found,) = find(good)
    assert found.outcome.startswith("is truncated")
    assert f"it has {size}" in found.outcome


def test_a_library_for_another_processor_names_both(good):
    number, name = (183, "aarch64") if own_architecture() != "aarch64" else (62, "x86_64")
    content = bytearray(good.read_bytes())
    struct.pack_into("<H", content, 18, number)
    good.write_bytes(content)
    (found,) = find(good)
    assert found.outcome == f"is built for {name}, and this Python is {own_architecture()}"


def test_a_bare_name_passes_over_a_32_bit_library(good, tmp_path, monkeypatch):
    narrow = tmp_path / good.name
    narrow.write_bytes(b"\x7fELF\1\1\1".ljust(18, b"\0") + struct.pack("<H", 40) + bytes(100))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{good.parent}")
    assert find(good.name)[0].path == str(good)
    assert "32-bit arm" in find(narrow)[0].outcome


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        (on_load("raise(SIGSEGV);"), "crashed with SIGSEGV while loading"),
        (on_load('fputs("no GPU\\n", stderr); abort();'), "crashed with SIGABRT while loading; it printed 'no GPU'"),
        (on_load("exit(0);"), "ended the process with exit(0) while loading"),
        (on_load("for (;;) pause();"), "hung while loading: timed out after 3 s"),
        (on_load('for (;;) { puts("wait"); fflush(stdout); usleep(1000); }'), "hung while loading"),
        (on_load("") + "int answer(void) { return raise(SIGBUS); }", "crashed with SIGBUS while asking"),
        ("int other;", "lacks the symbol answer"),
        ("int absent(void); int answer(void) { return absent(); }", "failed while loading: undefined symbol: absent"),
    ],
    ids=["crash", "abort", "exit", "hang", "noisy hang", "late crash", "no symbol", "unresolved"],
)
def test_a_bad_library_is_explained_and_the_next_is_tried(good, tmp_path, source, outcome):
    bad = build_library(tmp_path / "libbad.so", source)
    first, second = find(bad, good, probe_timeout=3 if "hung" in outcome else 60)
    assert (first.path, first.facts) == (str(bad), None)
    assert first.outcome.startswith(outcome)
    assert second.facts["answer"] == 42


def test_what_a_library_prints_goes_nowhere(tmp_path, capfd):
    noisy = build_library(tmp_path / "libnoisy.so", on_load('write(1, "{\\xff", 2); write(2, "x", 1);') + ANSWER)
    assert find(noisy)[0].facts["answer"] == 42
    assert capfd.readouterr() == ("", "")


def test_a_missing_dependency_is_named_and_noticed_once_installed(good, tmp_path, monkeypatch):
    needed = build_library(tmp_path / "elsewhere" / "libneeded.so", "int needed = 7;")
    source = "extern int needed; int answer(void) { return needed; }"
    user = build_library(tmp_path / "libuser.so", source, f"-L{needed.parent}", "-lneeded")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(good.parent))
    assert "it needs libneeded.so, which was not found" in find(user)[0].outcome
    shutil.copy(needed, good.parent)
    assert find(user)[0].facts["answer"] == 7
    build_library(good.parent / needed.name, "int needed = 8;")
    assert find(user)[0].facts["answer"] == 8


def test_a_warm_start_probes_only_after_a_change(good, monkeypatch):
    def prober():
        return find(good)[0].facts["pid"]

    seen = [prober()]
    monkeypatch.setenv("UNRELATED", "1")
    assert prober() == seen[0]
    cache = load_settings().cache_dir / "probes"
    for change in (
        lambda: [file.write_bytes(file.read_bytes().replace(b"42", b"43")) for file in cache.iterdir()],
        lambda: build_library(good, ANSWER + "int more;"),
        lambda: monkeypatch.setenv("DRIVER_MODE", "2"),
        lambda: forget_probes(load_settings()),
    ):
        change()
        assert prober() not in seen
        seen.append(prober())


def test_a_hang_is_remembered_for_a_while(tmp_path, monkeypatch):
    log = tmp_path / "logs" / "loads"
    log.parent.mkdir()
    source = on_load(f'FILE *f = fopen("{log}", "a"); fputc(120, f); fclose(f); for (;;) pause();')
    hangs = build_library(tmp_path / "libhangs.so", source)
    assert find(hangs, probe_timeout=2) == find(hangs, probe_timeout=2)
    assert log.read_text() == "x"
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    find(hangs, probe_timeout=2)
    assert log.read_text() == "xx"


def test_a_cache_that_cannot_be_written_costs_one_probe(good):
    first, second = (find(good, cache_dir=good / "below-a-file")[0] for _ in range(2))
    assert first.facts["answer"] == 42
    assert first == second


@pytest.mark.parametrize("executable", ["", "/absent/python", "/system/bin/app_process"])
def test_with_no_child_the_probe_runs_here_and_says_so(good, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    (found,) = find(good)
    assert found.facts == {"answer": 42, "pid": os.getpid()}
    assert "in this process" in found.outcome


def test_androids_namespace_refusal_gets_its_fix():
    error = explain_load_failure(
        "/vendor/lib64/libOpenCL.so",
        'dlopen failed: library "/vendor/lib64/libOpenCL.so" needed or dlopened by "/data/app/lib/arm64/libpython.so" '
        'is not accessible for the namespace "classloader-namespace"',
    )
    assert "namespace" in error.outcome
    assert '<uses-native-library android:name="libOpenCL.so"' in error.fix
    assert "LD_LIBRARY_PATH=/vendor/lib64" in error.fix


def test_an_undeclared_library_on_android_gets_its_fix(monkeypatch):
    monkeypatch.setattr(sys, "getandroidapilevel", lambda: 31, raising=False)
    error = explain_load_failure("libOpenCL.so", 'dlopen failed: library "libOpenCL.so" not found')
    assert error.outcome == "not found"
    assert "uses-native-library" in error.fix


def test_system_folders_are_absolute_and_start_with_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f":{tmp_path}:{tmp_path}/")
    found = system_folders()
    assert found[0] == str(tmp_path)
    assert all(map(os.path.isabs, found))
    assert any(os.path.exists(f"{folder}/libc.so.6") for folder in found)


def test_ld_so_conf_is_followed_through_includes(tmp_path):
    (tmp_path / "ld.so.conf").write_text("/first # comment\ninclude *.conf\n")
    (tmp_path / "mali.conf").write_text("\n/usr/lib/mali\n")
    assert list(folders._configured(tmp_path / "ld.so.conf", set())) == ["/first", "/usr/lib/mali"]
