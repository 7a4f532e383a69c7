"""The devices of one session, in order of preference."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from ferrule.compiler.parts import HOST, list_nodes
from ferrule.errors import BackendUnavailable, FallbackWarning
from ferrule.first_party import DEFAULT_BACKEND, REFERENCE_BACKEND
from ferrule.plugin.contract import Device
from ferrule.records import Placement
from ferrule.registry.discovery import open_backend, open_preferred, with_sections
from ferrule.settings import Settings
from ferrule.settings.cores import usable_cores

_FALLBACKS = (DEFAULT_BACKEND, REFERENCE_BACKEND)


class Devices:
    """Those that were asked for are opened at once, and a fallback when a node first needs it."""

    home = DEFAULT_BACKEND

    def __init__(self, settings: Settings) -> None:
        self.settings = with_sections(settings)
        self.opened = open_preferred(self.settings)
        self.preferred = list(self.opened)
        self._warned = False

    def in_order(self) -> Iterator[tuple[str, Device]]:
        for name in self.preferred:
            yield name, self.opened[name]
        for name in _FALLBACKS if self.settings.fallback else ():
            if name not in self.preferred:
                yield name, self.device(name)

    def device(self, name: str) -> Device:
        if name not in self.opened:
            self.opened = {**self.opened, name: self._open_fallback(name)}  # other threads may be going through it
        return self.opened[name]

    def _open_fallback(self, name: str) -> Device:
        try:
            return open_backend(name, self.settings)
        except BackendUnavailable as error:
            error.add_note(f"It was needed for nodes that {', '.join(self.preferred)} declined.")
            raise

    def at_home(self) -> Devices:
        """Other devices, for a passing job on the home backend. They warn of no fallback."""
        others = Devices(replace(self.settings, backend=(self.home,)))
        others._warned = True
        return others

    def warn_of_fallback(self, records: Sequence[Placement], again: bool = False) -> None:
        """Once, unless `again`: for another session of these devices."""
        fallen = [record for record in records if record.backend not in (*self.preferred, HOST)]
        if not fallen or (self._warned and not again):
            return
        others = " and ".join(dict.fromkeys(record.backend for record in fallen))
        warnings.warn(
            f"{len(fallen)} of {len(records)} nodes run on {others}, not on {', '.join(self.preferred)}:\n"
            f"{list_nodes(fallen, 3)}\nSession.placement() explains each node, and fallback=False makes this an error.",
            FallbackWarning,
            stacklevel=1,
        )
        self._warned = True

    def allow_threads_for(self, sessions: int) -> None:
        """Each session brings its `threads`, as if it had devices of its own, until they would outnumber the cores."""
        threads = self.settings.threads
        for device in self.opened.values():
            device.allow_threads(max(threads, min(sessions * threads, usable_cores())))

    def close(self) -> None:
        with ExitStack() as closing:
            while self.opened:
                closing.callback(self.opened.popitem()[1].close)
