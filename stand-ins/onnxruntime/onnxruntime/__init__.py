"""Not ONNX Runtime: this name and those below it stand for `ferrule.compat.onnxruntime` and its modules."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import ferrule.compat.onnxruntime as _stand_in


class _Aliases:
    """Gives a submodule its second name. Python by itself would run it again, and so define its classes twice."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("onnxruntime.") or not (own := importlib.util.find_spec(f"ferrule.compat.{name}")):
            return None
        alias = ModuleSpec(name, self, origin=own.origin)  # type: ignore[arg-type]
        alias.submodule_search_locations = own.submodule_search_locations
        return alias

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        own = importlib.import_module(f"ferrule.compat.{module.__name__}")
        vars(module)["__getattr__"] = own.__getattribute__
        sys.modules[module.__name__] = own


def __getattr__(name: str) -> Any:
    """For a thread that was given this module while another was still importing it."""
    return getattr(_stand_in, name)


sys.meta_path.insert(0, _Aliases())
sys.modules[__name__] = _stand_in
