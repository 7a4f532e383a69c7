"""The library finder and its child processes."""

import _thread
import contextlib
import shutil
import threading
import winreg
from functools import partial

import pytest

from ferrule.plugin import Child, find_libraries
from ferrule.settings import load_settings
from ferrule_opencl.driver.discovery import places, windows_registry
from tests.windows import probes


@pytest.fixture
def dll(prepared, folder):
    return folder / shutil.copy(prepared / "dlls" / "faults.dll", folder)


def find(entry, function="answer"):
    (found,) = find_libraries(load_settings(), [entry], patterns=["*.dll"], probe=partial(probes.call, function))
    return found


def with_machine(contents, machine):
    place = int.from_bytes(contents[0x3C:0x40], "little") + 4
    return contents[:place] + machine.to_bytes(2, "little") + contents[place + 2 :]


def test_a_dll_is_found_in_a_folder_whatever_its_case_and_on_path(dll, cache, monkeypatch):
    dll = dll.rename(dll.with_name("LOUD.DLL"))
    found = find(dll.parent)
    assert (found.path, found.outcome, found.facts) == (str(dll), "works", {"answer": 42})
    monkeypatch.setenv("PATH", str(dll.parent), prepend=";")
    assert find("LOUD.DLL").path == str(dll)


def test_system32_comes_before_path(dll, cache, monkeypatch):
    dll.rename(dll.with_name("kernel32.dll"))
    monkeypatch.setenv("PATH", str(dll.parent), prepend=";")
    assert find("kernel32.dll", "GetCurrentProcessId").path.lower().endswith(r"\system32\kernel32.dll")


@pytest.mark.parametrize(
    ("spoil", "outcome"),
    [
        (partial(with_machine, machine=0x14C), "is built for x86 (i386), and this Python is x86_64"),
        (partial(with_machine, machine=0xAA64), "is built for aarch64, and this Python is x86_64"),
        (lambda contents: contents[:2000], "is truncated"),
        (lambda contents: b"\x7fELF" + contents[4:], "is not a shared library for this system"),
    ],
)
def test_a_file_that_cannot_load_is_explained(dll, cache, spoil, outcome):
    dll.write_bytes(spoil(dll.read_bytes()))
    assert find(dll).outcome.startswith(outcome)


def test_a_missing_dependency_is_named_until_it_is_there(prepared, folder, cache):
    needy = shutil.copy(prepared / "dlls" / "needy.dll", folder)
    found = find(needy, "ask")
    assert found.outcome == "failed while loading: it needs faults.dll, which was not found"
    assert found.fix.startswith(f"Put faults.dll in {folder}.")
    shutil.copy(prepared / "dlls" / "faults.dll", folder)
    assert find(needy, "ask").facts == {"answer": 42}


def test_a_crash_is_only_a_finding(dll, cache):
    assert find(dll, "crash").outcome.startswith("crashed with an access violation (0xC0000005) while answering")


def test_a_hang_is_only_a_finding(dll, cache, monkeypatch):
    monkeypatch.setenv("FERRULE_PROBE_TIMEOUT", "3")
    assert find(dll, "hang").outcome.startswith("hung while")


def test_ctrl_c_does_not_wait_for_a_probe_that_hangs(dll, cache, monkeypatch):
    monkeypatch.setenv("FERRULE_PROBE_TIMEOUT", "3600")
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(3, _thread.interrupt_main).start()
        find(dll, "hang")


def test_closing_a_child_ends_what_it_started(folder):
    held = folder / "held"
    held.touch()
    child = Child(probes.start_another)
    child.send(str(held))
    assert child.receive(120) == "open"
    with pytest.raises(PermissionError):
        held.unlink()
    child.close()
    while held.exists():
        with contextlib.suppress(PermissionError):
            held.unlink()


def test_the_registry_names_drivers(monkeypatch, request):
    """In a key of this test's own, which stands for the machine's."""
    created = []

    def write(path, name, kind, value):
        parts = rf"Software\FerruleTest\{path}".split("\\")
        created.extend("\\".join(parts[:count]) for count in range(2, len(parts) + 1))
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, created[-1]) as key:
            winreg.SetValueEx(key, name, 0, kind, value)

    def remove():
        for path in sorted(set(created), key=len, reverse=True):
            winreg.DeleteKey(winreg.HKEY_CURRENT_USER, path)

    request.addfinalizer(remove)
    adapters, components = windows_registry._DEVICE_CLASSES
    write(rf"{adapters}\0000", "OpenCLDriverName", winreg.REG_SZ, r"C:\drivers\gpu.dll")
    write(rf"{adapters}\0000", "OpenCLDriverNameWow", winreg.REG_SZ, r"C:\drivers\gpu32.dll")
    write(rf"{components}\0003", "OpenCLDriverName", winreg.REG_MULTI_SZ, [r"C:\drivers\é.dll"])
    write(windows_registry.VENDORS, r"C:\drivers\cpu.dll", winreg.REG_DWORD, 0)
    write(windows_registry.VENDORS, r"C:\drivers\off.dll", winreg.REG_DWORD, 1)
    with winreg.OpenKey(winreg.HKEY_CURRENT_USER, r"Software\FerruleTest") as root:
        monkeypatch.setattr(winreg, "HKEY_LOCAL_MACHINE", root)
        entries = places.default_entries(places.registrations())
    assert entries == ["OpenCL.dll", r"C:\drivers\gpu.dll", r"C:\drivers\é.dll", r"C:\drivers\cpu.dll"]
