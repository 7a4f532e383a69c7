"""`ferrule chat`."""

from __future__ import annotations

import contextlib
import re
import sys
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

import ferrule
from ferrule.cli import display, options
from ferrule.errors import InputError

if TYPE_CHECKING:
    from ferrule.language.model import LanguageModel

#: What a terminal obeys, but for tabs and new lines, and the marks that reverse the order of text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
#: The part of the context that old turns give up to a reply of unknown length.
_SHARE_FOR_A_REPLY = 4
_LEAVING = f"{'Ctrl-Z then Enter,' if sys.platform == 'win32' else 'Ctrl-D'} or /exit leaves."
_HELP = f"Ctrl-C ends a reply, /clear forgets the chat, and {_LEAVING} End a line with \\ to go on."


@dataclass(frozen=True)
class Answer:
    text: str
    ids: list[int]
    first_token_seconds: float | None
    seconds: float
    was_interrupted: bool


@click.command(short_help="Talk to a language model.")
@options.model
@click.option("-p", "--prompt", metavar="TEXT", help="Answer this once, and end. With -, read it from standard input.")
@click.option("--system", metavar="TEXT", help="A system message.")
@click.option("--raw", is_flag=True, help="Continue the text as it is, without the chat template.")
@click.option("-n", "--max-tokens", type=click.IntRange(0), metavar="N", help="The longest reply.")
@click.option("--temperature", type=options.Number(0), metavar="T", help="0 is greedy.")
@click.option("--top-k", type=click.IntRange(0), metavar="N", help="Draw from this many tokens. 0 is all.")
@click.option("--top-p", type=options.Number(0, 1), metavar="P", help="Draw from the likeliest that sum to this.")
@click.option("--min-p", type=options.Number(0, 1), metavar="P", help="Drop tokens under this share of the likeliest.")
@click.option("--repetition-penalty", type=options.Number(0, min_open=True), metavar="X", help="1 is none.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="For replies that repeat.")
@click.option("--stop", multiple=True, metavar="TEXT", help="End a reply before this text. It may be repeated.")
@options.language
@options.backend()
@options.precision
@options.running
@options.as_json
def chat(model: str, prompt: str | None, system: str | None, raw: bool, as_json: bool, **rest: Any) -> None:
    """Talk to MODEL: a .gguf file, or a folder of safetensors, onnxruntime-genai, optimum or MNN's llmexport.

    Choices of sampling that are left out come from the model's files.

    \b
    ferrule chat hf://HuggingFaceTB/SmolLM2-135M-Instruct
    ferrule chat model.gguf --prompt "Why is the sea salty?"
    """
    if raw and system is not None:
        raise click.UsageError("--raw has no messages, so it takes no --system.")
    names = ("max_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed", "stop")
    choices = {name: rest.pop(name) for name in names}
    with ferrule.load_language_model(model, **rest) as loaded:
        if not raw and not loaded._rules.chat_template and loaded._tokenizer.has_text:
            if system is not None:
                raise InputError("This model has no chat template, so it takes no system message")
            _note("This model has no chat template, so it continues the text that it is given.")
            raw = True
        conversation = _Conversation(loaded, choices, system, raw, as_json)
        if prompt is None:
            _talk(conversation)
        elif conversation.answer(_read(sys.stdin.read) if prompt == "-" else prompt).was_interrupted:
            raise KeyboardInterrupt


def harmless(text: str) -> str:
    """A model's words, with whatever a terminal would obey spelled out."""
    return _CONTROLS.sub(lambda found: display.printable(found[0]), text.replace("\r", ""))


def _note(text: str) -> None:
    click.secho(harmless(text), dim=True, err=True)


class _Conversation:
    def __init__(
        self, model: LanguageModel, choices: Mapping[str, Any], system: str | None, raw: bool, as_json: bool
    ) -> None:
        self.turns: list[dict[str, str]] = []
        self._model = model
        self._choices = choices
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self._raw = raw
        self._as_json = as_json

    def answer(self, text: str) -> Answer:
        question = {"role": "user", "content": text}
        answer = self._stream(text if self._raw else self._fitted(question))
        self.turns += [question, {"role": "assistant", "content": answer.text}]
        if self._as_json:
            display.print_json(answer)
        return answer

    def _fitted(self, question: dict[str, str]) -> list[dict[str, str]]:
        """The messages, without the oldest turns if those leave a reply too little room."""
        context, dropped = self._model.context, 0
        room = min(self._choices["max_tokens"] or context, max(context // _SHARE_FOR_A_REPLY, 1))

        def count(start: int) -> int:
            return len(self._model._ids_of([*self._opening, *self.turns[start:], question]))

        while dropped < len(self.turns) and count(dropped) + room > context:
            dropped += 2
        if dropped and count(dropped) < context:  # a question that can never fit costs no history
            del self.turns[:dropped]
            turns = "turn" if dropped == 2 else f"{dropped // 2} turns"
            _note(f"Dropped the oldest {turns}, to fit the context of {context} tokens.")
            dropped = 0
        return [*self._opening, *self.turns[dropped:], question]

    def _stream(self, prompt: Any) -> Answer:
        start, first, tokens, was_interrupted = time.perf_counter(), None, [], False
        reply = self._model.generate(prompt, **self._choices)
        try:
            with warnings.catch_warnings(record=True) as caught:  # they follow the reply, each time
                for token in reply:
                    first = first or time.perf_counter() - start
                    tokens.append(token)
                    if not self._as_json:
                        sys.stdout.write(harmless(token.text))
                        sys.stdout.flush()
        except KeyboardInterrupt:
            was_interrupted = True
        if not self._as_json:
            click.echo()
        for warning in caught:
            _note(f"{warning.message}.")
        text, ids = "".join(token.text for token in tokens), [token.id for token in tokens]
        return Answer(text, ids, first, time.perf_counter() - start, was_interrupted)


def _talk(conversation: _Conversation) -> None:
    """From a pipe, each line is a turn, and a turn that fails ends the command."""
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` editing and a history)
        _note(_HELP)
    while (text := _next_question(is_terminal)) not in ("/exit", "/quit", None):
        try:
            if text == "/clear":
                conversation.turns.clear()
                _note("Forgot the chat.")
            elif text and text.strip():
                conversation.answer(text)
        except InputError as error:
            if not is_terminal:
                raise
            _note(str(error))
        except KeyboardInterrupt:
            click.echo(err=True)


def _next_question(is_terminal: bool) -> str | None:
    lines: list[str] = []
    while True:
        try:
            line = _read(input, ("... " if lines else "\n> ") if is_terminal else "").removesuffix("\r")
        except EOFError:
            if is_terminal:
                click.echo(err=True)
            return "\n".join(lines) or None
        except KeyboardInterrupt:
            if not is_terminal:
                raise
            _note(f"\n{_LEAVING}")
            return ""
        lines.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            return "\n".join(lines)


def _read(function: Any, *arguments: str) -> str:
    try:
        return function(*arguments).removeprefix("\N{BYTE ORDER MARK}")
    except UnicodeDecodeError as error:
        raise InputError(f"Standard input is not {error.encoding} text: {error.reason}. Convert it first") from None
