"""Everything that a backend may import from Ferrule. See docs/backends.md and docs/graph.md."""

import importlib
from typing import TYPE_CHECKING, Any

from ferrule.errors import BackendUnavailable, ConfigError, DeviceError, FerruleError, InputError
from ferrule.graph.ir import Graph, Node, Value
from ferrule.interruptions import check_stop
from ferrule.plugin.arena import plan_arena
from ferrule.plugin.contract import Backend, Declined, Device, Program, ProgramRange, decline_each
from ferrule.records import Attempt, DeviceInfo, StepTime, TensorInfo
from ferrule.settings import Libraries, Setting, Settings

if TYPE_CHECKING:
    from ferrule.graph.mapped import let_go
    from ferrule.graph.symbolic import Sym, Symbols, factor_of, hint, is_symbolic, larger, same, smaller
    from ferrule.graph.tape import Tape
    from ferrule.kinds.attributes import (
        AlphaAttrs,
        ArgreduceAttrs,
        AttentionAttrs,
        BilinearAttrs,
        BlockAttrs,
        CachedAttentionAttrs,
        CacheWriteAttrs,
        CastAttrs,
        ClipAttrs,
        ConcatAttrs,
        ConvAttrs,
        CustomRnnAttrs,
        ForestAttrs,
        FourierAttrs,
        GatherAttrs,
        HardSigmoidAttrs,
        IndexedPoolAttrs,
        MapAttrs,
        NormAttrs,
        PadAttrs,
        PoolAttrs,
        QuantizedAttrs,
        ReduceAttrs,
        ResizeAttrs,
        RnnAttrs,
        RotaryAttrs,
        ScanAttrs,
        ScatterAttrs,
        ScatterElementsAttrs,
        SliceAttrs,
        SoftmaxAttrs,
        SortAttrs,
        SuppressAttrs,
        TransposeAttrs,
        ViewAttrs,
        WindowAttrs,
    )
    from ferrule.kinds.resize import resize_taps
    from ferrule.ops.blockwise import BlockWeights
    from ferrule.ops.builder import evaluate
    from ferrule.ops.quantization import Operand, Quantized
    from ferrule.ops.recurrence import RnnOperands
    from ferrule.plugin.hooks import hookimpl
    from ferrule.plugin.strided import Strided
    from ferrule.system.children import Child, ChildFailed
    from ferrule.system.fork import ForkGuard
    from ferrule.system.libraries import (
        Candidate,
        LibraryError,
        find_libraries,
        forget_probes,
        is_android,
        open_library,
        resolve_library,
        system_folders,
    )
    from ferrule.system.mapped_store import MappedStore
    from ferrule.system.store import Store
else:
    _SYMBOLIC = ("Sym", "Symbols", "factor_of", "hint", "is_symbolic", "larger", "same", "smaller")
    _HOMES = {
        **dict.fromkeys(_SYMBOLIC, "ferrule.graph.symbolic"),
        "Tape": "ferrule.graph.tape",
        "BlockWeights": "ferrule.ops.blockwise",
        "evaluate": "ferrule.ops.builder",
        "resize_taps": "ferrule.kinds.resize",
        "Operand": "ferrule.ops.quantization",
        "Quantized": "ferrule.ops.quantization",
        "RnnOperands": "ferrule.ops.recurrence",
        "hookimpl": "ferrule.plugin.hooks",
        "Strided": "ferrule.plugin.strided",
        "Child": "ferrule.system.children",
        "ChildFailed": "ferrule.system.children",
        "ForkGuard": "ferrule.system.fork",
        "MappedStore": "ferrule.system.mapped_store",
        "let_go": "ferrule.graph.mapped",
        "Store": "ferrule.system.store",
    }

    def __getattr__(name: str) -> Any:
        """These are imported on first use: `cpu` never needs the library finder, and a probe needs nothing else."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "ferrule.kinds.attributes" if name.endswith("Attrs") else _HOMES.get(name, "ferrule.system.libraries")
        found = globals()[name] = getattr(importlib.import_module(home), name)
        return found


#: Grows when something is added here. Nothing is ever taken away.
API_VERSION = 2

__all__ = [
    "API_VERSION",
    "AlphaAttrs",
    "ArgreduceAttrs",
    "Attempt",
    "AttentionAttrs",
    "Backend",
    "BackendUnavailable",
    "BilinearAttrs",
    "BlockAttrs",
    "BlockWeights",
    "CacheWriteAttrs",
    "CachedAttentionAttrs",
    "Candidate",
    "CastAttrs",
    "Child",
    "ChildFailed",
    "ClipAttrs",
    "ConcatAttrs",
    "ConfigError",
    "ConvAttrs",
    "CustomRnnAttrs",
    "Declined",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "FerruleError",
    "ForestAttrs",
    "ForkGuard",
    "FourierAttrs",
    "GatherAttrs",
    "Graph",
    "HardSigmoidAttrs",
    "IndexedPoolAttrs",
    "InputError",
    "Libraries",
    "LibraryError",
    "MapAttrs",
    "MappedStore",
    "Node",
    "NormAttrs",
    "Operand",
    "PadAttrs",
    "PoolAttrs",
    "Program",
    "ProgramRange",
    "Quantized",
    "QuantizedAttrs",
    "ReduceAttrs",
    "ResizeAttrs",
    "RnnAttrs",
    "RnnOperands",
    "RotaryAttrs",
    "ScanAttrs",
    "ScatterAttrs",
    "ScatterElementsAttrs",
    "Setting",
    "Settings",
    "SliceAttrs",
    "SoftmaxAttrs",
    "SortAttrs",
    "StepTime",
    "Store",
    "Strided",
    "SuppressAttrs",
    "Sym",
    "Symbols",
    "Tape",
    "TensorInfo",
    "TransposeAttrs",
    "Value",
    "ViewAttrs",
    "WindowAttrs",
    "check_stop",
    "decline_each",
    "evaluate",
    "factor_of",
    "find_libraries",
    "forget_probes",
    "hint",
    "hookimpl",
    "is_android",
    "is_symbolic",
    "larger",
    "let_go",
    "open_library",
    "plan_arena",
    "resize_taps",
    "resolve_library",
    "same",
    "smaller",
    "system_folders",
]
