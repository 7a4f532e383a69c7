"""Gives the sessions of one model the same prepared model, and saves each before the process ends."""

from __future__ import annotations

import atexit
import os
import sys
import threading

from ferrule.runtime.prepared import PreparedModel
from ferrule.runtime.request import Request
from ferrule.system.fork import call_after_fork
from ferrule.system.spill import SMALLEST_SPILL

#: The sessions that each prepared model has.
_users: dict[PreparedModel, int] = {}
_by_identity: dict[str, PreparedModel] = {}
#: A finaliser may take it on a thread that has it.
_lock = threading.RLock()
#: One for each identity that is being loaded, so that threads which load a model at once prepare it once.
_loading: dict[str, threading.RLock] = {}
#: The processes in which `multiprocessing` has been asked to save.
_hooked: set[int] = set()


def acquire(request: Request) -> PreparedModel:
    """Each call needs one of `release`."""
    if not request.is_storable:
        return _new(request)
    identity = request.identity
    with _loading.setdefault(identity, threading.RLock()):
        try:
            if (prepared := _join(identity)) is None:
                prepared = _new(request)
                if _is_worth_sharing(prepared):
                    _by_identity[identity] = prepared
            return prepared
        finally:
            _loading.pop(identity, None)


def release(prepared: PreparedModel, saves: bool = True) -> None:
    with _lock:
        _users[prepared] -= 1
        is_last = not _users[prepared]
        if is_last:
            del _users[prepared]
            for identity in [key for key, shared in list(_by_identity.items()) if shared is prepared]:
                del _by_identity[identity]
        else:
            prepared.devices.allow_threads_for(_users[prepared])
    if is_last:
        try:
            if saves:
                prepared.save()
        finally:
            prepared.close()


def _new(request: Request) -> PreparedModel:
    prepared = PreparedModel(request)
    _users[prepared] = 1
    try:
        prepared.prepare()
    except BaseException:
        release(prepared, saves=False)
        raise
    if (workers := sys.modules.get("multiprocessing.util")) and os.getpid() not in _hooked:
        _hooked.add(os.getpid())
        workers.Finalize(None, _save_all, exitpriority=0)  # a forked worker ends without `atexit`
    return prepared


def _join(identity: str) -> PreparedModel | None:
    with _lock:
        prepared = _by_identity.get(identity)
        if prepared is None or prepared not in _users or prepared.workbench.is_interrupted():
            return None
        _users[prepared] += 1
    try:
        if all(file.is_unchanged() for file in prepared.files):
            prepared.runner.warn_of_fallback_again()
            with _lock:
                prepared.devices.allow_threads_for(_users[prepared])
            return prepared
    except BaseException:
        release(prepared)
        raise
    release(prepared)
    return None


def _is_worth_sharing(prepared: PreparedModel) -> bool:
    """Each session has a series of random draws of its own."""
    is_small = prepared.files and sum(file.size for file in prepared.files) < SMALLEST_SPILL
    return prepared.has_lanes and not prepared.face.draws_random and not is_small


def _save_all() -> None:
    for prepared in list(_users):
        prepared.save()


def _after_fork() -> None:
    """Saving is the parent's affair, and a driver that it started may be of no use to new sessions here."""
    global _lock
    _lock = threading.RLock()
    _loading.clear()
    _by_identity.clear()
    for prepared in _users:
        prepared.workbench.changed_at = None


atexit.register(_save_all)
call_after_fork(_after_fork)
