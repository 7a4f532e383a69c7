"""Checks what a caller passes as a prompt."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.errors import ConfigError, InputError
from ferrule.runtime.recipe import own_copy

Message = Mapping[str, Any]
Prompt = str | Sequence[int] | np.ndarray | Sequence[Message]

_EXAMPLE = '{"role": "user", "content": "Hello"}'


def is_chat(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and any(isinstance(item, Mapping) for item in prompt)


def checked_ids(ids: Any, vocabulary_size: int) -> list[int]:
    listed = ids.tolist() if isinstance(ids, np.ndarray) else ids
    if not isinstance(listed, Sequence) or isinstance(listed, str | bytes | bytearray):
        hint = ". Put chat messages in a list" if isinstance(ids, Mapping) else ""
        raise InputError(f"Expected a list of token ids, but got a {type(ids).__name__}{hint}")
    for place, token in enumerate(listed):
        if type(token) is not int and (isinstance(token, bool) or not isinstance(token, numbers.Integral)):
            raise InputError(f"Token ids are a flat list of whole numbers, but item {place} is {reprlib.repr(token)}")
        if not 0 <= int(token) < vocabulary_size:
            raise InputError(f"Token {place} has the id {token}, but the model's are 0 to {vocabulary_size - 1}")
    return [*map(int, listed)]


def checked_messages(messages: Any) -> list[dict[str, Any]]:
    return [_checked_message(place, message) for place, message in enumerate(messages)]


def _checked_message(place: int, message: Any) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(f"Message {place} must be like {_EXAMPLE}, but is {reprlib.repr(message)}")
    checked, content = own_copy(message), message.get("content")
    if isinstance(content, list) and all(map(_is_text_part, content)):
        checked["content"] = "".join(part["text"] for part in content)
    elif not isinstance(content, str) and not (content is None and message.get("tool_calls")):
        raise InputError(f"The content of message {place} must be text, as in {_EXAMPLE}, not {reprlib.repr(content)}")
    return checked


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)


def checked_stops(stop: Any) -> tuple[str, ...]:
    stops = () if stop is None else (stop,) if isinstance(stop, str) else stop
    if not isinstance(stops, list | tuple | set | frozenset) or not all(isinstance(one, str) and one for one in stops):
        raise ConfigError(f"`stop` is a text or a list of texts, none of them empty, not {reprlib.repr(stop)}")
    return tuple(stops)
