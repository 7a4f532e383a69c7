"""What a frozen program needs, and PyInstaller cannot see in its imports."""

from __future__ import annotations

import importlib.util
import pkgutil
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from PyInstaller.utils.hooks import copy_metadata, logger

from ferrule.registry.discovery.plugins import DAMAGED, LIBRARY_PATTERNS, entry_points

#: A program that uses one of these imports it. They would bring pytest, Matplotlib and more to all the others.
_ONLY_IF_IMPORTED = ("ferrule.cli", "ferrule.compat", "ferrule.freezing", "ferrule.testing")
#: The extras that are imported by a name in a string.
_EXTRAS = ("jinja2", "tokenizers")
#: The modules of those that some operators need. The ONNX reader tells by their metadata whether they are there.
_FOR_OPERATORS = {"google-re2": "re2", "mmh3": "mmh3", "onnx": "onnx", "pillow": "PIL"}


def _folders_of(module: str) -> list[str]:
    """From the top-level package down, since asking for an inner one would import those above it."""
    top, *inner = module.split(".")
    spec = importlib.util.find_spec(top)
    folders = [Path(place, *inner) for place in (spec and spec.submodule_search_locations) or ()]
    return [str(folder) for folder in dict.fromkeys(folders) if folder.is_dir()]


def _modules_in(package: str, folders: Iterable[str]) -> Iterator[str]:
    """None is imported: a plugin's may need a driver that only the program's users have."""
    yield package
    for folder in folders:
        for module in pkgutil.iter_modules([folder]):
            is_library = any(file.stem == module.name for file in _libraries_in(folder))
            if module.name.isidentifier() and module.name not in ("__main__", "tests") and not is_library:
                inner = [str(Path(folder, module.name))] if module.ispkg else []
                yield from _modules_in(f"{package}.{module.name}", inner)


def _libraries_in(folder: str) -> list[Path]:
    return [file for pattern in LIBRARY_PATTERNS for file in Path(folder).glob(pattern)]


def _files_of(package: str) -> Iterator[tuple[str, str]]:
    """Each file that is no module, with its folder in the program. PyInstaller tells libraries from data itself."""
    for folder in _folders_of(package):
        for file in Path(folder).rglob("*"):
            if file.is_file() and file.suffix not in (".py", ".pyc", ".pyi", ".typed", ".o"):
                yield str(file), str(Path(*package.split("."), file.parent.relative_to(folder)))


def root_of(package: str) -> list[str]:
    """Where a top-level package or module is imported from. PyInstaller cannot follow an editable install there."""
    spec = importlib.util.find_spec(package)
    places = _folders_of(package) or ([spec.origin] if spec and spec.has_location and spec.origin else [])
    return [str(Path(place).parent) for place in places]


def add_engine(hook: Any) -> None:
    own = _modules_in("ferrule", _folders_of("ferrule"))
    hook.add_imports(*(name for name in own if not name.startswith(_ONLY_IF_IMPORTED)))
    hook.add_imports(*filter(importlib.util.find_spec, _EXTRAS))
    hook.add_datas(list(_files_of("ferrule.registry")))
    for package, module in _FOR_OPERATORS.items():
        if module not in hook.analysis.excludes and any(metadata.distributions(name=package)):
            hook.add_datas(copy_metadata(package))
    for entry in entry_points():
        if entry.dist and entry.value != DAMAGED:
            _add_plugin(hook, entry, entry.dist)


def _add_plugin(hook: Any, entry: metadata.EntryPoint, distribution: metadata.Distribution) -> None:
    top = entry.module.partition(".")[0]
    if not (roots := root_of(top)):
        logger.warning("Ferrule's plugin %r is left out, because its module %s is missing.", entry.name, top)
        return
    hook.add_datas(copy_metadata(distribution.name))
    if top == "ferrule":
        return
    search_path = hook.module_graph.path
    search_path.extend(root for root in roots if root not in search_path)
    hook.add_imports(*_modules_in(entry.module, _folders_of(entry.module)))
    hook.add_datas(list(_files_of(top)))
    # A plugin may read its own sources, as opencl does to tell its saved programs from another release's.
    hook.set_module_collection_mode(top, "pyz+py")


def add_onnxruntime(hook: Any) -> None:
    """Under the name onnxruntime, the stand-in's modules are found only as the program runs."""
    hook.add_imports(*_modules_in(hook.__name__, _folders_of(hook.__name__)))
    if any(found.version.endswith("+ferrule") for found in metadata.distributions(name="onnxruntime")):
        hook.add_datas(copy_metadata("onnxruntime"))
