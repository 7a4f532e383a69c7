"""Each wheel's tag and libraries, as LLVM's tools and auditwheel read them."""

import os
import re
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TAGS = [platform.tag for platform in runpy.run_path(ROOT / "csrc" / "wheels.py")["PLATFORMS"].values()]
DECLARED = set(re.findall(r"(?m)^EXPORT .*?(ferrule_\w+)\(", (ROOT / "csrc/interface/program.h").read_text()))
OF_KERNELS = {"ferrule_fingerprint", "ferrule_kernel", "ferrule_describe"}
OF_RUNTIME = DECLARED - OF_KERNELS | {"ferrule_fingerprint"}


def wheel(tag):
    (found,) = Path(os.environ["WHEELS_FOLDER"]).glob(f"ferrule-*-py3-none-{tag}.whl")
    return found


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def libraries(tag, folder):
    with zipfile.ZipFile(wheel(tag)) as archive:
        names = [name for name in archive.namelist() if name.endswith((".so", ".dll", ".dylib", ".lib", ".pdb"))]
        return [Path(archive.extract(name, folder)) for name in sorted(names)]


def exports(library):
    if library.suffix == ".dll":
        return set(re.findall(r"Name: (\w+)", output("llvm-readobj", "--coff-exports", library)))
    if library.suffix == ".dylib":
        names = re.findall(r"(?m)^0x\w+ +_(\w+)", output("llvm-objdump", "--macho", "--exports-trie", library))
        return set(names) - {"_mh_dylib_header", "__dso_handle"}  # which the linker adds
    return set(output("llvm-nm", "--dynamic", "--defined-only", "--just-symbol-name", library).split())


@pytest.mark.parametrize("tag", TAGS)
def test_a_wheel_has_its_tag_and_its_own_libraries_with_their_exports(tag, tmp_path):
    with zipfile.ZipFile(wheel(tag)) as archive:
        (description,) = (archive.read(name).decode() for name in archive.namelist() if name.endswith("/WHEEL"))
        assert "ferrule_cpu/_interface.py" in archive.namelist()
    assert f"Tag: py3-none-{tag}\n" in description and "Root-Is-Purelib: false" in description
    suffix = {"win": ".dll", "mac": ".dylib"}.get(tag[:3], ".so")
    sets = ["neon"] if tag.endswith(("aarch64", "arm64")) else ["avx2", "avx512", "baseline"]
    expected = {f"libkernels_{name}{suffix}": OF_KERNELS for name in sets} | {f"libruntime{suffix}": OF_RUNTIME}
    assert {library.name: exports(library) for library in libraries(tag, tmp_path)} == expected


def test_the_macos_libraries_are_signed_and_need_only_the_system_of_their_tag(tmp_path):
    for library in libraries("macosx_11_0_arm64", tmp_path):
        headers = output("llvm-objdump", "--macho", "--private-headers", library)
        assert re.search(r"ARM64 .* DYLIB .*NOUNDEFS .*TWOLEVEL", headers)
        assert re.search(r"platform macos\s.*\s+minos 11\.0\b", headers)
        assert re.findall(r"LC_LOAD_DYLIB\s.*\s+name (\S+)", headers) == ["/usr/lib/libSystem.B.dylib"]
        assert "LC_CODE_SIGNATURE" in headers  # Apple's processors load nothing without one.
        assert "dynamically looked up" not in output("llvm-nm", "-m", "--undefined-only", library)


def test_the_windows_libraries_need_only_windows(tmp_path):
    for library in libraries("win_amd64", tmp_path):
        needed = re.findall(r"Name: (\S+)", output("llvm-readobj", "--coff-imports", library))
        assert needed and all(name.lower().startswith(("kernel32.", "api-ms-win-crt-")) for name in needed)


@pytest.mark.parametrize("tag", [tag for tag in TAGS if tag.startswith("manylinux")])
def test_auditwheel_grants_the_tag(tag):
    verdict = " ".join(output(sys.executable, "-m", "auditwheel", "show", wheel(tag)).split())
    granted = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_(\w+)"', verdict)
    assert int(granted[1]) <= 17 and tag.endswith(granted[2])


@pytest.mark.parametrize(("processor", "emulator"), [("x86_64", []), ("aarch64", ["qemu-aarch64"])])
def test_musls_loader_resolves_every_symbol(processor, emulator, tmp_path):
    (loader,) = Path(os.environ["MUSL_FOLDER"]).rglob(f"{processor}-linux-musl/libc.so")
    for library in libraries(f"musllinux_1_2_{processor}", tmp_path):
        assert "libc.so" in output(*emulator, loader, "--list", library)
