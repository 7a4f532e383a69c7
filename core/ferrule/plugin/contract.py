"""What a backend implements: three classes, with one or two required methods each. All else is optional."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ferrule.graph.ir import Graph, Node
from ferrule.records import Attempt, DeviceInfo, StepTime, TensorInfo

if TYPE_CHECKING:
    import numpy as np

    from ferrule.graph.symbolic import Symbols
    from ferrule.settings import Setting, Settings


class Declined(Exception):
    """Raised by `Device.compile` to hand nodes back. The core partitions again without them."""

    def __init__(self, nodes: Iterable[int], reason: str) -> None:
        super().__init__(reason)
        self.nodes = list(nodes)
        self.reason = reason


class Program(ABC):
    """A compiled graph. Unless their device `has_lanes`, programs take turns, so they may share scratch memory."""

    #: What it alone holds, beyond its device's `stats`. The core counts that, and keeps fewer sizes if it is much.
    memory_bytes: int = 0

    @abstractmethod
    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Fill `outputs` from `inputs`, both in the graph's order.

        Each is an aligned, C-contiguous numpy array of the value's dtype and shape, or an object that this device's
        `describe` accepted. Inputs may be read-only, and overlap no output unless the device `keeps_state`. An index
        that is out of range raises `InputError`; a failure of the device raises `DeviceError`.
        """

    def profile(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[StepTime] | None:
        """Run, and give the time of each step. Without this, the core times the program as one step."""
        return None

    def save(self) -> Any:
        """What `Device.restore` needs to make this program in another process, or None if it cannot.

        It is anything that pickles, and holds no address. Its numpy arrays are stored once each and come back
        read-only and mapped, so that processes share them. Each is aligned to 64 bytes, or if it overlaps another, as
        it was here. It may hold the graph's constants.
        """
        return None

    def close(self) -> None:  # noqa: B027
        """Free what the program holds. No run of it is in progress."""


class ProgramRange(ABC):
    """A graph that is compiled for a range of sizes."""

    @abstractmethod
    def bind(self, sizes: Sequence[int]) -> Program | None:
        """The program for these values of the free sizes, or None if they are out of range.

        They are out of range if a guard fails: any that its `Symbols` recorded, in `declines` too. The core then
        compiles another range. The sizes that the range was compiled with are always in it.
        """

    def save(self) -> Any:
        """As `Program.save`."""
        return None

    def close(self) -> None:  # noqa: B027
        """Free what the range holds. Its programs are closed first."""


class Device(ABC):
    """An opened device. Unless it `has_lanes`, it serves one session, and one thread at a time."""

    info: DeviceInfo
    #: The backend's other devices, and the libraries that were tried, for `ferrule doctor`.
    others: Sequence[DeviceInfo] = ()
    tried: Sequence[Attempt] = ()
    #: False if the driver leaves NaN and inf undefined. The conformance suite then feeds it none.
    keeps_non_finite: bool = True
    #: True if runs may overlap, each in a lane of the device's own: scratch memory, and a queue or a share of threads.
    #: `run`, `profile`, `describe`, `download` and `upload` then come from any thread at any time, even for one
    #: program. The other calls still come one at a time, but during runs. Sessions of one model share such a device.
    has_lanes: bool = False
    #: True if the device has `compile_range`. Graphs that `declines` gets may then hold `Sym`s too.
    takes_sizes: bool = False
    #: True if the `data` of float32 weights may be float16 or bfloat16, as the file has it. Otherwise it is widened.
    takes_narrow_constants: bool = False
    #: Names all that saved programs depend on, such as the backend's version and the processor. None saves nothing.
    saved_format: str | None = None
    #: True if a `cache_write` can work in place. Where its cache is an input of the graph that nothing else reads, and
    #: its result is an output of the same shape, `run` may then get one object from `hold` as both.
    keeps_state: bool = False

    @abstractmethod
    def declines(self, graph: Graph) -> Mapping[int, str]:
        """The ids of the nodes that this device cannot run, each with the reason in words.

        Decline every kind, op and dtype that you do not know. A declined composite is offered again as its parts.
        """

    @abstractmethod
    def compile(self, graph: Graph) -> Program:
        """Prepare a graph of accepted nodes. It is called again for each new set of input shapes."""

    def compile_range(self, graph: Graph, symbols: Symbols) -> ProgramRange:
        """Prepare a graph whose shapes and attributes hold `Sym`s, for as many sizes as possible.

        Arithmetic on a `Sym` gives another. Comparing one, or taking its `int`, answers for the sizes at hand and
        records a guard in `symbols`, which narrows the range. No tensor is empty at any size that is bound.
        """
        raise NotImplementedError

    def restore(self, saved: Any) -> Program | ProgramRange:
        """What was saved, under the same `saved_format` and settings. The core has checked that it is undamaged."""
        raise NotImplementedError

    def allow_threads(self, total: int) -> None:  # noqa: B027
        """The sessions that now share this device may keep this many CPU threads busy. It comes at any time."""

    def hold(self, array: np.ndarray) -> Any:
        """A cache in the device's own memory, which `download` reads back. It is freed by being dropped."""
        return array

    def precision(self, node: Node) -> str:
        """The arithmetic that `placement()` reports for a node: "fp32", "fp16", "bf16" or "int8"."""
        return "fp32"

    def stats(self) -> Mapping[str, int]:
        """Counters that `Session.stats` adds up: `memory_bytes`, `programs_built`, `programs_from_cache` and more."""
        return {}

    def try_features(self) -> Mapping[str, str | None]:
        """Try each optional feature that the driver lists, for `ferrule doctor`, which calls this in a child process.

        By name, None for one that works, or else why the device does without it.
        """
        return {}

    def describe(self, array: Any, declared: TensorInfo) -> tuple[np.dtype, tuple[int, ...]] | None:
        """The dtype and shape of an array that lives on this device, or None for any other object.

        An object with no shape of its own, such as a raw buffer, takes it from `declared`. One of the right type
        that cannot be used raises `InputError`.
        """
        return None

    def download(self, source: Any, target: np.ndarray) -> None:
        """Copy an object that `describe` accepted or `hold` gave to the host, for a node that runs elsewhere."""
        raise NotImplementedError

    def upload(self, source: np.ndarray, target: Any) -> None:
        """Copy a result that was computed elsewhere into an object that `describe` accepted."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Free what the device holds. Its programs are closed first."""


class Backend(ABC):
    """What the `ferrule_backends` hook returns. Making one must be cheap and start no driver."""

    name: str
    #: The `API_VERSION` that the backend needs. An older Ferrule refuses it, and says so.
    api_version: int = 1
    #: The keys of the section that has its name. With None, the section reaches `open` as it was written.
    declared_settings: Sequence[Setting] | None = None
    #: What it keeps in `cache_dir`, for `ferrule cache` to count and clear: a description and a glob for each kind.
    cache_files: Sequence[tuple[str, str]] = ()
    #: Patterns for the variables that steer its driver, which `ferrule doctor` shows. None may hold a secret.
    driver_variables: Sequence[str] = ()

    @abstractmethod
    def open(self, settings: Settings) -> Device:
        """Open the device that the settings choose, or raise `BackendUnavailable`."""


def decline_each(graph: Graph, reason: Callable[[Node], str | None]) -> dict[int, str]:
    """`Device.declines` from a test of one node, which gives None to accept it."""
    return {node.id: why for node in graph.nodes if (why := reason(node))}
