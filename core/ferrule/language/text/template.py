"""Chat templates. One comes from a stranger, so it runs in Jinja's sandbox, with a bound on its time and memory."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError
from jinja2.visitor import NodeTransformer

from ferrule.errors import InputError, ModelError
from ferrule.interruptions import is_interruption

_LONGEST_TEMPLATE = 2**18
_SPARE_LENGTH = 2**20
_SPARE_STEPS = 200_000
_CHARACTERS_A_STEP = 256
_WIDEST_PADDING = 4096
#: Filters and methods for which a number is the size of what they make.
_PADDERS = frozenset({"batch", "center", "expandtabs", "indent", "ljust", "rjust", "round", "slice", "tojson", "zfill"})
_WIDE_FIELD = re.compile(
    r"%(\([^)]{0,99}\))?[-+ #.\d]{0,8}(\d{4}|\*)"  # of the % operator
    r"|:[^{}:]{0,8}(\d{4}[^{}:]{0,30}\}|\{\w{0,99}\}\w?\})"  # of str.format
)
_SEQUENCES = (str, list, tuple)


class _Refusal(Exception):
    """The template's own way to say that the messages are wrong."""


def _refuse(message: object) -> NoReturn:
    raise _Refusal(message)


def _as_json(value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, **more: Any) -> str:
    """Jinja's own filter escapes HTML, and models were not trained on that."""
    sort_keys = bool(more.get("sort_keys"))
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Budget:
    """What one rendering may use. Real templates take a few steps for each message, or for each pair of them."""

    def __init__(self, messages: Sequence[Any]) -> None:
        length = len(repr(messages))
        self.longest = _SPARE_LENGTH + 8 * length
        self._steps = _SPARE_STEPS + length + len(messages) * (1000 + 8 * len(messages) + length // _CHARACTERS_A_STEP)

    def spend(self, length: int = 0) -> None:
        self._steps -= 1 + length // _CHARACTERS_A_STEP
        if self._steps < 0 or length > self.longest:
            raise SecurityError("it takes far more time or memory than a chat template needs")

    def length_of(self, value: Any) -> int:
        """About that of its text. A list may hold one long text many times."""
        self.spend()
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list | tuple):
            return len(value) + sum(map(self.length_of, value))
        return len(value) if isinstance(value, str) else value.bit_length() ** 2 if isinstance(value, int) else 0


class _Metered(NodeTransformer):
    """Sends each loop's items, and each value that may be larger than its parts, through the budget."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **options: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "_counted")
        is_collection = (
            isinstance(node, nodes.List | nodes.Dict | nodes.Tuple) and getattr(node, "ctx", "load") == "load"
        )
        if is_collection or isinstance(node, nodes.Concat):
            return _filtered(node, "_measured")
        if isinstance(node, nodes.Output):
            node.nodes = [_filtered(part, "_measured") for part in node.nodes]
        return node


def _filtered(node: Any, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})
    budget: _Budget

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[_GenerationTag, loopcontrols]
        )
        self.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
        del self.globals["lipsum"]
        self.filters["tojson"] = _as_json
        self.filters.update({name: self._metered_filter(name, plain) for name, plain in self.filters.items()})
        # A filter that takes the context is never run while the template compiles.
        self.filters["_measured"] = jinja2.pass_context(lambda _, value: self._measured(value))
        self.filters["_counted"] = jinja2.pass_context(lambda _, items: self._counted(items))

    def call(self, context: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        subject = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        self._check_call(getattr(function, "__name__", ""), [subject, *arguments, *options.values()])
        return self._measured(super().call(context, function, *arguments, **options))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            self.budget.spend(left.bit_length() * max(right, 0))
        elif operator == "*":
            for items, count in ((left, right), (right, left)):
                if isinstance(items, _SEQUENCES) and isinstance(count, int):
                    self.budget.spend(self.budget.length_of(items) * max(count, 0))
        elif operator == "%":
            self._check_call("format", [left, right])
        return self._measured(super().call_binop(context, operator, left, right))

    def _metered_filter(self, name: str, plain: Any) -> Any:
        @jinja2.pass_context
        def metered(context: Any, *arguments: Any, **options: Any) -> Any:
            self._check_call(name, [*arguments, *options.values()])
            return self._measured(context.call(plain, *arguments, **options))

        return metered

    def _check_call(self, name: Any, values: Sequence[Any]) -> None:
        """Refuse, before it is made, a result that is far larger than the values that it is made from."""
        lengths = [len(value) for value in values if isinstance(value, _SEQUENCES)]
        self.budget.spend(sum(lengths))
        if name in _PADDERS and any(isinstance(value, int) and abs(value) > _WIDEST_PADDING for value in values[1:]):
            raise SecurityError(f"it gives {name} too large a size")
        if name in ("format", "format_map") and isinstance(values[0], str) and _WIDE_FIELD.search(values[0]):
            raise SecurityError("it formats a value too widely")
        if name in ("replace", "join", "indent", "wordwrap", "translate") and len(lengths) > 1:
            self.budget.spend(max(lengths) * max(sorted(lengths)[-2] // 64, 1))

    def _measured(self, value: Any) -> Any:
        self.budget.spend(self.budget.length_of(value))
        return value

    def _counted(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.budget.spend()
            yield item


class ChatTemplate:
    """Renders as transformers does, since templates are written against that."""

    def __init__(self, source: str, variables: Mapping[str, str]) -> None:
        if len(source) > _LONGEST_TEMPLATE:
            raise ModelError(f"The model's chat template has {len(source)} characters, far more than a real one")
        self._variables = {**variables, "add_generation_prompt": True, "tools": None, "documents": None}
        self._sandbox = _Sandbox()
        self._lock = threading.RLock()
        try:
            tree = _Metered().visit(self._sandbox.parse(source))
            self._template = self._sandbox.from_string(tree.set_environment(self._sandbox))
        except Exception as error:  # Python's own compiler refuses some, such as those that nest deeply
            if is_interruption(error):
                raise
            raise ModelError(
                f"The model's chat template is not valid Jinja: {error}. Pass the prompt as text"
            ) from None

    def render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """The text of a prompt, which ends where the assistant's reply begins."""
        with self._lock:
            self._sandbox.budget = budget = _Budget(messages)
            parts, length = [], 0
            try:
                for part in self._template.generate(messages=messages, **self._variables):
                    parts.append(part)
                    length += len(part)
                    if length > budget.longest:
                        raise SecurityError("it writes far more than the messages hold")
            except _Refusal as refusal:
                raise InputError(f"The model's chat template refuses these messages: {refusal}") from None
            except Exception as error:  # a template can fail in any way that Python can
                if is_interruption(error):
                    raise
                raise ModelError(f"The model's chat template failed on these messages: {error}") from None
        return "".join(parts)
