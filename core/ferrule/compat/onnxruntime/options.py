"""Session and run options. One that cannot change results is accepted; one that can, and is unsupported, raises."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from ferrule.errors import ConfigError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


#: Config entries that ask for other arithmetic or another file format, with the values that ask for neither.
_HARMLESS_VALUES = {
    "session.set_denormal_as_zero": ("0",),
    "optimization.enable_gelu_approximation": ("0",),
    "session.load_model_format": ("", "ONNX"),
    "session.model_external_initializers_file_folder_path": ("",),
    "mlas.enable_gemm_fastmath_arm64_bfloat16": ("0",),
}


def unsupported(what: str, advice: str) -> NoReturn:
    raise ConfigError(f"Ferrule does not support {what}, and ignoring it would change results. {advice}")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"There is no config entry {key!r}")
    return entries[key]


@dataclass(slots=True)
class SessionOptions:
    """Of the attributes, only `intra_op_num_threads` has an effect. With slots, a misspelt one raises."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value not in _HARMLESS_VALUES.get(key, (value,)):
            unsupported(f"the config entry {key}={value}", "Leave it out.")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Accepted: Ferrule plans for the sizes that each run brings."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def has_providers(self) -> bool:
        """They are always the session's own argument."""
        return False

    def add_initializer(self, *arguments: Any) -> NoReturn:
        unsupported("replacing a model's weights", "Save the model with those weights in it.")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        unsupported("onnxruntime's custom operator libraries", "Export the model without their operators.")


@dataclass(slots=True)
class RunOptions:
    """Any thread may set `terminate`. It stops the runs that have these options, where Ctrl-C would."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        unsupported("LoRA adapters", "Merge the adapter into the model.")
