"""Who owns a file and who may write to it. Windows says so in a security descriptor, and `st_uid` is always 0."""

from __future__ import annotations

import contextlib
import ctypes
import struct
from collections.abc import Iterator
from ctypes import byref
from functools import cache, partial

from ferrule.system.windows import api
from ferrule.system.windows.api import VoidPointer, Word

_call = partial(api.call, library="advapi32")

_SYSTEM, _ADMINISTRATORS, _WHOEVER_OWNS_IT = "S-1-5-18", "S-1-5-32-544", "S-1-3-4"
_TOKEN_QUERY, _TOKEN_USER, _TOKEN_OWNER = 8, 1, 4
_FILE_OBJECT, _OWNER_AND_RULES = 1, 1 | 4
#: The types of rule that allow something: plainly, and on a condition.
_ALLOWING = (0, 9)
#: To write, to append, to change the rules or the owner, and the generic rights that include those.
_WRITING = 0x2 | 0x4 | 0x40000 | 0x80000 | 0x40000000 | 0x10000000


class _Attributes(ctypes.Structure):
    _fields_ = (("length", Word), ("descriptor", VoidPointer), ("is_inherited", ctypes.c_int))


def _name_of(identifier: int | None) -> str:
    text = ctypes.c_wchar_p()
    _call("ConvertSidToStringSidW", VoidPointer(identifier), byref(text))
    name = text.value or ""
    api.attempt("LocalFree", text)
    return name


@cache
def _identity(kind: int) -> str:
    """This process's user, or the owner that its new files get, which is a group for an administrator."""
    token, answer = VoidPointer(), (VoidPointer * 32)()
    _call("OpenProcessToken", api.THIS_PROCESS, _TOKEN_QUERY, byref(token))
    try:
        _call("GetTokenInformation", token, kind, answer, ctypes.sizeof(answer), byref(Word()))
    finally:
        api.attempt("CloseHandle", token)
    return _name_of(answer[0])


def _trusted() -> set[str]:
    return {_identity(_TOKEN_USER), _identity(_TOKEN_OWNER), _SYSTEM, _ADMINISTRATORS, _WHOEVER_OWNS_IT}


@cache
def for_this_user_alone() -> _Attributes:
    """As mode 0o600. Without it a new file takes its folder's rules, and on most drives those let all users write."""
    rules = "D:P" + "".join(f"(A;;FA;;;{name})" for name in (_identity(_TOKEN_USER), _SYSTEM, _ADMINISTRATORS))
    descriptor = VoidPointer()
    _call("ConvertStringSecurityDescriptorToSecurityDescriptorW", rules, 1, byref(descriptor), None)
    return _Attributes(ctypes.sizeof(_Attributes), descriptor, False)


@contextlib.contextmanager
def _owner_and_rules(function: str, subject: VoidPointer | str) -> Iterator[tuple[str | None, VoidPointer]]:
    owner, rules, whole = VoidPointer(), VoidPointer(), VoidPointer()
    wanted = (byref(owner), None, byref(rules), None, byref(whole))
    if code := api.attempt(function, subject, _FILE_OBJECT, _OWNER_AND_RULES, *wanted, library="advapi32"):
        raise api.failure(code)
    try:
        yield _name_of(owner.value) if owner else None, rules
    finally:
        api.attempt("LocalFree", whole)


def _writers(rules: VoidPointer) -> Iterator[str]:
    (count,) = struct.unpack("<4xH", ctypes.string_at(rules, 6))
    for index in range(count):
        rule = VoidPointer()
        _call("GetAce", rules, index, byref(rule))
        kind, rights = struct.unpack("<B3xI", ctypes.string_at(rule, 8))
        if kind in _ALLOWING and rights & _WRITING:
            yield _name_of((rule.value or 0) + 8)


def has_trusted_owner(path: str) -> bool:
    """This user, the administrators or the system."""
    with _owner_and_rules("GetNamedSecurityInfoW", path) as (owner, _):
        return owner in _trusted()


def has_only_trusted_writers(descriptor: int) -> bool:
    """A file with no rules at all, as on FAT, is open to everyone."""
    with _owner_and_rules("GetSecurityInfo", api.handle_of(descriptor)) as (owner, rules):
        return bool(rules) and {owner, *_writers(rules)} <= _trusted()
