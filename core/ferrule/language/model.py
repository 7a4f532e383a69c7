"""`load_language_model` and `LanguageModel`."""

from __future__ import annotations

import numbers
import os
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ferrule.errors import ConfigError, FerruleError, InputError, ModelError
from ferrule.language import prompts
from ferrule.language.loading import LanguageFace, LanguageRequest, bits_of
from ferrule.language.package import find_package
from ferrule.language.prompts import Prompt
from ferrule.language.sampling import Sampling, TokenSampler
from ferrule.language.sequence import CachedSequence
from ferrule.language.text.streaming import GeneratedToken, TextStream
from ferrule.language.text.tokenizer import TextTokenizer, extra_module
from ferrule.plugin.contract import Backend
from ferrule.records import Placement
from ferrule.registry.discovery import given_objects
from ferrule.runtime import sharing
from ferrule.runtime.failures import explaining
from ferrule.runtime.recipe import own_copy
from ferrule.runtime.turns import Turns, interrupted_error
from ferrule.settings import load_settings

if TYPE_CHECKING:
    from ferrule.language.text.template import ChatTemplate

Result = TypeVar("Result")


def load_language_model(
    model: str | os.PathLike[str],
    *,
    weights: str | None = None,
    context: int | None = None,
    backend: str | Backend | Sequence[str | Backend] | None = None,
    fallback: bool | None = None,
    threads: int | None = None,
    precision: str | None = None,
    memory: str | None = None,
    power: str | None = None,
    config: Mapping[str, Any] | None = None,
) -> LanguageModel:
    """Open a .gguf file, or a folder of safetensors, onnxruntime-genai, optimum or MNN, from a path or `hf://`.

    Args:
        weights: None keeps the file's. "int8" and "int4" quantise float weights as they load.
        context: The most tokens held. By default it is the model's own limit, and memory is taken as it is used.

    The other arguments are those of `ferrule.load`.
    """
    chosen = {"backend": backend, "fallback": fallback, "threads": threads, "precision": precision}
    return LanguageModel(model, weights, context, {**chosen, "memory": memory, "power": power}, config)


class LanguageModel:
    """A loaded language model. Make one with `ferrule.load_language_model`. Threads that share it take turns."""

    #: The most tokens that a prompt and its reply may have together.
    context: int

    def __init__(
        self,
        source: str | os.PathLike[str],
        weights: str | None,
        context: int | None,
        arguments: Mapping[str, Any],
        config: Mapping[str, Any] | None,
        digests: Sequence[str] = (),
    ) -> None:
        """A pickle calls this, with the `digests` that the model's files must have."""

        def open_model() -> None:
            settings, bits = load_settings(config, **arguments), bits_of(weights)
            _check_context(context)
            extra_module("tokenizers")  # before a download of gigabytes
            request = LanguageRequest(find_package(source), settings, bits)
            self._prepared = prepared = sharing.acquire(request)
            self._close = weakref.finalize(self, sharing.release, prepared)
            self._close.atexit = False  # a daemon thread may still be in a run
            try:
                self._recipe = (request.package.address, weights, context, own_copy(arguments), own_copy(config))
                self._format, self._text_digest, self._files = (
                    request.package.format,
                    request.text_digest,
                    prepared.files,
                )
                self._objects = given_objects(prepared.devices.settings)
                self._backends = list(prepared.devices.preferred)
                self._check_digests(digests)
                self._open(cast(LanguageFace, prepared.face), context)
            except BaseException:
                self._close()
                raise

        explaining(None, open_model)

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> Iterator[GeneratedToken]:
        """The tokens that follow raw text, token ids or chat messages, each with `id` and `text`.

        A choice that is left out comes from the model's files. `temperature=0` is greedy. The reply ends before an
        end token or a `stop` text. Whatever start the prompt shares with the last one is not computed again.
        """
        self._check_open()
        sampling = self._defaults.changed(
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
        )
        stops, ids = prompts.checked_stops(stop), self._ids_of(prompt)
        if not ids:
            raise InputError("The prompt is empty, and this model needs at least one token to follow")
        self._check_fits(len(ids), spare=1)
        return self._reply(ids, sampling, self._stream([] if prompts.is_chat(prompt) else ids, stops))

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with the first token that the model expects, if it has one."""
        return self._tokenizer.encode(text)

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """The reverse of `encode`."""
        return self._tokenizer.decode(
            prompts.checked_ids(ids, max(self._outline.vocabulary_size, self._tokenizer.size))
        )

    def logits(self, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """A float32 array `[len(ids), vocabulary]`, whose row `i` scores the token that follows `ids[i]`."""
        checked = prompts.checked_ids(ids, self._outline.vocabulary_size)
        self._check_fits(len(checked), spare=0)
        return self._take_turn(CachedSequence.all_logits, checked)

    def placement(self) -> list[Placement]:
        """Where each node runs and why: in the latest run, else for one token."""
        return self._take_turn(self._placement)

    def stats(self) -> dict[str, int]:
        """A session's counters, with the tokens that were computed, that were reused, and that the cache holds."""
        return self._turns.take_or_peek(self._stats)

    def close(self) -> None:
        """Free the devices and their memory, once a token that is under way has been computed."""
        self._turns.take_or_postpone(self._free)

    def __enter__(self) -> LanguageModel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._objects:
            raise ConfigError(
                f"A model that was given {' and '.join(self._objects)} cannot be pickled. Load it in the other process"
            )
        if self._close.alive and not self._prepared.workbench.is_interrupted():
            self._prepared.save()  # the copy then maps what this one has prepared
        return LanguageModel, (*self._recipe, self._digests())

    def __repr__(self) -> str:
        described = f"{self._outline.architecture!r} from {self._format}, context {self.context}"
        return f"<ferrule.LanguageModel on {', '.join(self._backends)}: {described}>"

    def _open(self, face: LanguageFace, context: int | None) -> None:
        outline = self._outline = face.outline
        if context is not None and context > outline.context:
            raise ConfigError(f"`context` is {context}, but this model holds {outline.context} tokens at most")
        self.context = int(context or outline.context)
        self._rules, self._defaults = face.text_side
        self._tokenizer = TextTokenizer(self._rules)
        self._turns = Turns()
        self._sequence = CachedSequence(self._prepared, outline, self.context)
        if not self._prepared.is_from_cache:  # so that a backend that cannot run the model says so now
            for count in (2,) if outline.caches_grow else (2, 1):
                self._prepared.runner.prepare(self._sequence.sample_inputs(min(count, self.context)))

    def _digests(self) -> tuple[str, ...]:
        return self._text_digest, *(file.digest() for file in self._files)

    def _check_digests(self, digests: Sequence[str]) -> None:
        if digests and tuple(digests) != self._digests():
            raise ModelError(
                f"The files of {self._recipe[0]!r} have changed since it was first loaded, so this would be another "
                "model. Put the old files back, or open the new ones with ferrule.load_language_model"
            )

    @cached_property
    def _template(self) -> ChatTemplate:
        if not self._rules.chat_template:
            raise InputError("This model has no chat template, so it takes no messages. Pass the prompt as text")
        extra_module("jinja2")
        from ferrule.language.text.template import ChatTemplate

        return ChatTemplate(self._rules.chat_template, self._rules.named)

    def _ids_of(self, prompt: Prompt) -> list[int]:
        if prompts.is_chat(prompt):
            messages = prompts.checked_messages(prompt)
            ids = self._tokenizer.encode(self._template.render(messages), is_framed=False)
        elif isinstance(prompt, str):
            ids = self._tokenizer.encode(prompt)
        else:
            return prompts.checked_ids(prompt, self._outline.vocabulary_size)
        if (largest := max(ids, default=0)) >= self._outline.vocabulary_size:
            raise InputError(
                f"The prompt has {self._tokenizer.spell([largest])!r}, a token that the model has no weights for"
            )
        return ids

    def _check_fits(self, count: int, spare: int) -> None:
        if count + spare > self.context:
            can_grow = self.context < self._outline.context
            fix = f", or load the model with a larger `context`, up to {self._outline.context}" if can_grow else ""
            problem = "leave no room for a reply in" if count == self.context else "are more than"
            raise InputError(f"The prompt's {count} tokens {problem} the context of {self.context}. Shorten it{fix}")

    def _stream(self, context: Sequence[int], stops: Sequence[str]) -> TextStream:
        return TextStream(self._tokenizer.spell if self._tokenizer.has_text or stops else lambda _: "", context, stops)

    def _token_times(self, ids: Sequence[int], count: int) -> list[float]:
        """For benchmarks: the seconds until each of `count` greedy tokens, from an empty cache and past any end."""
        self._check_fits(len(ids) + count, spare=0)
        self._take_turn(CachedSequence.forget)
        tokens, times, start = list(ids), [], time.perf_counter()
        sampler, stream = TokenSampler(Sampling(), tokens), self._stream(tokens, ())
        for _ in range(count):
            tokens.append(self._next_token(sampler, tokens))
            stream.add(tokens[-1])
            times.append(time.perf_counter() - start)
        return times

    def _next_token(self, sampler: TokenSampler, ids: list[int]) -> int:
        return sampler.choose(self._take_turn(CachedSequence.next_logits, ids))

    def _reply(self, ids: list[int], sampling: Sampling, stream: TextStream) -> Iterator[GeneratedToken]:
        sampler, room = TokenSampler(sampling, ids), self.context - len(ids)
        is_bounded = sampling.max_tokens is not None and sampling.max_tokens <= room
        for _ in range(cast(int, sampling.max_tokens) if is_bounded else room):
            token = self._next_token(sampler, ids)
            if token in self._tokenizer.end_ids:
                break
            ids.append(token)
            yield from stream.add(token)
            if stream.has_stopped:
                return
        yield from stream.finish()
        if len(ids) == self.context and not is_bounded:
            warnings.warn(f"The reply was cut short, since the context of {self.context} tokens is full", stacklevel=2)
        if self._close.alive and self._prepared.workbench.changed_at is not None:
            self._prepared.save_if_quiet(self)

    def _check_open(self) -> None:
        if not self._close.alive:
            raise FerruleError("The model is closed. Load it again")

    def _take_turn(self, action: Callable[..., Result], *arguments: Any) -> Result:
        return self._turns.take(explaining, None, self._on_sequence, action, arguments)

    def _on_sequence(self, action: Callable[..., Result], arguments: Sequence[Any]) -> Result:
        self._check_open()
        if self._prepared.workbench.is_interrupted():
            raise interrupted_error()
        return action(self._sequence, *arguments)

    def _placement(self, sequence: CachedSequence) -> list[Placement]:
        runner = self._prepared.runner
        return runner.placement() or runner.placement(sequence.sample_inputs(1)) or []

    def _stats(self) -> dict[str, int]:
        self._check_open()
        sequence, totals = self._sequence, self._prepared.stats()
        totals["memory_bytes"] += sequence.state.nbytes
        counts = {"tokens_computed": sequence.computed, "tokens_reused": sequence.reused}
        return {**totals, **counts, "tokens_held": len(sequence.held)}

    def _free(self) -> None:
        if self._close.alive:
            del self._sequence
            self._close()
            del self._prepared


def _check_context(context: object) -> None:
    is_count = isinstance(context, numbers.Integral) and not isinstance(context, bool) and int(context) > 0
    if context is not None and not is_count:
        raise ConfigError(f"`context` is a number of tokens above 0, not {context!r}")
