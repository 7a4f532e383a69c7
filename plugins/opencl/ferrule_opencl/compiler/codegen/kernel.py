"""A kernel while it is being written: its lines, its arguments and the size of its launch."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ferrule.plugin import Value
from ferrule_opencl.compiler.codegen.numbers import c_type
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides
from ferrule_opencl.compiler.target import Target

if TYPE_CHECKING:
    from ferrule_opencl.compiler.steps import Step


Packing = tuple[Callable[..., np.ndarray], tuple[Any, ...]]


@dataclass(frozen=True)
class DeviceTensor:
    """A value in device memory."""

    value: Value
    #: Whether float32 elements are stored as halves.
    half: bool = False
    #: For a constant: a function and its further arguments, which arrange the data as the kernel reads it.
    packing: Packing | None = None
    #: Whether the float32 elements of a constant are stored as bfloat16, as the model has them.
    bfloat: bool = False

    @property
    def nbytes(self) -> int:
        return self.value.size * self.stored_dtype.itemsize

    @property
    def stored_dtype(self) -> np.dtype:
        if self.bfloat and self.value.data is not None:
            return self.value.data.dtype
        return np.dtype(np.float16) if self.half else self.value.dtype


#: An int is a size, which may be free.
Argument = DeviceTensor | np.generic | int
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
AWAIT_INPUTS = "/* inputs */"
#: A quotient that is 2.5 ulp off may be quantised to the wrong integer.
EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"


class Parameter(NamedTuple):
    name: str
    ctype: str
    argument: Argument


class LocalArray(NamedTuple):
    name: str
    ctype: str
    length: int
    #: A multiple of 16.
    nbytes: int


class KernelCode(NamedTuple):
    """All that building a kernel takes. `node` is for messages alone."""

    name: str
    source: str
    helpers: tuple[str, ...]
    options: str
    node: str


class Kernel:
    """Generators add lines, and then `name`, `source` and `arguments` are read. Launches have one dimension.

    Nothing that comes from a model reaches the source except numbers.
    """

    def __init__(self, label: str, step: Step, target: Target) -> None:
        self.label = label
        self.step = step
        self.target = target
        self.groups = 1
        self.group_size = 1
        self.local_arrays: list[LocalArray] = []
        #: Whether it may be a stage of a chain, which has few registers to give and only buffers as arguments.
        self.can_chain = True
        #: With fewer it would not build, since `wgmma` cannot spill.
        self.least_registers = 0
        #: See `await_inputs`.
        self.awaiting_items = 0
        #: What each work-item may use, where the vendor's compiler takes such a grant. None leaves it to choose.
        self.registers: int | None = 128
        self.written: set[DeviceTensor] = set()
        self.read: set[DeviceTensor] = set()
        #: Tensors that it reaches in ways that an image does not allow, and those that it takes as images.
        self.need_buffers: set[DeviceTensor] = set()
        self.images: set[DeviceTensor] = set()
        #: Functions and macros that the source needs. Kernels of one program share them.
        self.helpers: dict[str, None] = {}
        #: What has been computed in the open blocks, so that it is computed once.
        self.known: dict[Hashable, Any] = {}
        #: Constants that its generator has made, so that each is one argument.
        self.constants: dict[Hashable, Value] = {}
        self._parameters: dict[Hashable, Parameter] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._variables = 0

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        outer, self.known = self.known, dict(self.known)
        self._depth += 1
        yield
        self._depth -= 1
        self.known = outer
        self.line("}")

    @contextmanager
    def loop(self, stop: int | str, start: int | str = 0, step: int | str = 1, unroll: int = 0) -> Iterator[str]:
        """A counted loop. `unroll` is how many trips to unroll, or 0 to leave that to the compiler."""
        index = self.fresh("i")
        if unroll:
            self.line(f"#pragma unroll {unroll}")
        with self.block(f"for (int {index} = {start}; {index} < {stop}; {index} += {step})"):
            yield index

    def rolled(self, stop: int, step: int = 1, unroll: int = 1) -> AbstractContextManager[str]:
        """A loop that on phones must stay one. Mesa unrolls any short one whose end it can see, and then spills."""
        if self.target.vendor.register_limit:
            return self.loop(self.size(("end", stop), stop), step=step, unroll=1)
        return self.loop(stop, step=step, unroll=unroll)

    def unrolled(self, stop: int, step: int = 1) -> Iterator[str]:
        """The index of a loop that must not stay one, because it indexes registers.

        Mesa leaves a long loop as it is, and its array in private memory. So for phones each trip is written out.
        """
        if self.target.vendor.register_limit:
            yield from map(str, range(0, stop, step))
        else:
            with self.loop(stop, step=step, unroll=ceil_div(stop, step)) as index:
                yield index

    def barrier(self) -> None:
        self.line(BARRIER)

    def await_inputs(self, items: int) -> None:
        """Mark where its first `items` work-items first need what other kernels wrote. The others must follow them.

        As a stage of a chain, it does what comes before this while the stages before are still at work.
        """
        self.line(AWAIT_INPUTS)
        self.awaiting_items = items

    def fresh(self, prefix: str = "t") -> str:
        self._variables += 1
        return f"{prefix}{self._variables}"

    def let(self, ctype: str, expression: str) -> str:
        """A new constant."""
        name = self.fresh()
        self.line(f"const {ctype} {name} = {expression};")
        return name

    def index(self, expression: str) -> str:
        """A name for an int expression of constants. Equal expressions get the same name."""
        if expression.isalnum():
            return expression
        if expression not in self.known:
            self.known[expression] = self.let("int", expression)
        return self.known[expression]

    def variable(self, ctype: str, initial: str = "0") -> str:
        name = self.fresh("v")
        self.line(f"{ctype} {name} = {initial};")
        return name

    def local_array(self, ctype: str, count: int, item_bytes: int) -> str:
        name = self.fresh("shared")
        self.local_arrays.append(LocalArray(name, ctype, count, ceil_div(count * item_bytes, 16) * 16))
        return name

    @property
    def local_bytes(self) -> int:
        return sum(array.nbytes for array in self.local_arrays)

    def need(self, helper: str) -> None:
        self.helpers[helper] = None

    def parameter(self, key: Hashable, ctype: str, argument: Argument) -> str:
        """The name of the parameter with this key, which is added if it is new."""
        if key not in self._parameters:
            self._parameters[key] = Parameter(f"p{len(self._parameters)}", ctype, argument)
        return self._parameters[key].name

    def scalar(self, key: Hashable, number: np.generic) -> str:
        """A number passed as an argument, so that kernels which differ in it alone are built once."""
        return self.parameter(key, c_type(number.dtype), number)

    def size(self, key: Hashable, size: int) -> str:
        """A size passed as an argument even if it is fixed, for the same reason."""
        return self.parameter(key, "int", size)

    def launch_groups(self, groups: int, size: int) -> tuple[str, str]:
        """Launch whole work-groups. Gives the group's index, and the work-item's index in it."""
        self.groups, self.group_size = groups, size
        # The remainder changes nothing, but tells the compiler that the index is small and not negative.
        return "group", self.let("int", f"(uint)get_local_id(0) % {size}")

    def launch_items(self, count: int, most: int | None = None) -> str:
        """Launch independent work-items, at `most` so many to a group. Gives the work-item's index."""
        size = min(self.target.group, most or self.target.group)
        group, item = self.launch_groups(ceil_div(count, size), size)
        item = self.let("int", f"{group} * {size} + {item}")
        if not divides(self.group_size, count):
            self.line(f"if ({item} >= {count}) return;")
        return item

    @cached_property
    def body(self) -> str:
        return self.step.storage.marks.replaced("\n".join(self._lines), lambda size: self.size(size, size))

    @cached_property
    def parameters(self) -> list[Parameter]:
        self.body  # noqa: B018 - writing it out is what adds the free sizes
        return list(self._parameters.values())

    def qualifier(self, argument: Argument) -> str:
        is_writable = isinstance(argument, DeviceTensor) and (argument in self.written or argument in self.images)
        return "" if is_writable else "const "

    @cached_property
    def _definition(self) -> str:
        parameters = ", ".join(f"{self.qualifier(argument)}{ctype} {name}" for name, ctype, argument in self.parameters)
        arrays = "".join(
            f"  __local {ctype} {name}[{count}] __attribute__((aligned(16)));\n"
            for name, ctype, count, _ in self.local_arrays
        )
        return f"({parameters}) {{\n{arrays}  const int group = get_group_id(0);\n{self.body}\n}}\n"

    @cached_property
    def name(self) -> str:
        """Kernels with the same name have the same source."""
        digest = hashlib.sha256(f"{self.group_size} {self.registers}{list(self.helpers)}{self._definition}".encode())
        return f"{self.label}_{digest.hexdigest()[:16]}"

    @property
    def source(self) -> str:
        # A declared size would override the grant of registers.
        declares_size = not (self.registers and self.target.vendor.registers_option)
        size = f" __attribute__((reqd_work_group_size({self.group_size}, 1, 1)))" if declares_size else ""
        return f"__kernel{size}\nvoid {self.name}{self._definition}"

    @property
    def options(self) -> str:
        # Some drivers print warnings.
        options = ["-w", EXACT_DIVISION] if self.target.exact_division else ["-w"]
        if self.registers and (grant := self.target.vendor.registers_option):
            options.append(grant.format(self.registers))
        return " ".join([*options, *self.target.vendor.build_options])

    @property
    def code(self) -> KernelCode:
        return KernelCode(self.name, self.source, tuple(self.helpers), self.options, self.step.node.name)

    @property
    def arguments(self) -> list[Argument]:
        return [parameter.argument for parameter in self.parameters]

    @property
    def tensors(self) -> list[DeviceTensor]:
        return [argument for argument in self.arguments if isinstance(argument, DeviceTensor)]
