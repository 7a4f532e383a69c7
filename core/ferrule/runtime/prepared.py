"""A model with its devices, traces and programs. The sessions of one file share it, and the cache keeps it."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ferrule.compiler.arrays import NeedsData, Unknown
from ferrule.errors import FerruleError
from ferrule.graph.ir import new_id, skip_ids
from ferrule.graph.mapped import FileMapping, drop_pages, is_resident, owner_of, span_of
from ferrule.interruptions import ignoring
from ferrule.readers.files import ModelFile
from ferrule.registry.devices import Devices
from ferrule.runtime.feeding import Face, is_fixed
from ferrule.runtime.request import Request
from ferrule.runtime.runner import Runner, SavedRunner
from ferrule.runtime.warm_start import Shelf, saved_format_of

if TYPE_CHECKING:
    from ferrule.graph.series import Series
    from ferrule.ops import Tensor
    from ferrule.readers.model import Model

_QUIET_SECONDS = 2  # a program that has just compiled may be about to compile more, or to end
_LEAST_RUNNING_PER_SAVING = 50


@dataclass(eq=False, repr=False)
class _Stored:
    files: tuple[ModelFile, ...]
    face: Face
    formats: dict[str, str | None]
    runner: SavedRunner
    series: dict[Hashable, Series]
    next_id: int


class _Source:
    """The model as its reader gives it. After a warm start it is only parsed if a new trace is needed."""

    def __init__(self, request: Request, stored: _Stored | None) -> None:
        self._request = request
        self._model = None if stored else request.read()
        self.files = stored.files if stored else self.model.files
        self.face = stored.face if stored else request.face_of(self.model)

    @property
    def model(self) -> Model:
        if self._model is None:
            self._model = self._request.read(self.files)
        return self._model

    def end_tracing(self) -> None:
        if self._model is not None:
            self._model.end_tracing()

    def trace(self, *tensors: Tensor) -> list[Tensor]:
        from ferrule.runtime.outputs import complete_outputs

        model, face = self.model, self.face
        inputs = dict(zip([*(info.name for info in face.inputs), *face.state], tensors))
        results = model.trace(inputs, [*(info.name for info in face.outputs), *face.state])
        complete_outputs(face, tensors, results, is_reshaped=bool(self._request.shapes))
        return results

    def drop_pages(self) -> None:
        for file in self.files:
            for _, piece in file.pieces:
                drop_pages(piece)


class PreparedModel:
    def __init__(self, request: Request) -> None:
        #: The devices come first, since the cache is looked up by what they are.
        self.devices = Devices(request.settings)
        try:
            self._shelf = Shelf.of(request.identity, self.devices) if request.is_storable and request.lasts else None
            stored = self._look_up()
            self._source = _Source(request, stored)
        except BaseException:
            self.devices.close()
            raise
        self.files, self.face = self._source.files, self._source.face
        declared = [() if info.name in self.face.boxed else info.shape for info in self.face.accepted_inputs]
        self.runner = Runner(self._source.trace, declared, self.devices)
        self.workbench = self.runner.workbench
        self.workbench.after_tracing = self._source.drop_pages
        self.has_lanes = all(device.has_lanes for device in self.devices.opened.values())
        self.is_from_cache = stored is not None
        self._request = request
        self._feeding: dict[frozenset[str], PreparedModel] = {}
        self._saving_took = 0.0
        self._saver: threading.Thread | None = None
        if stored is not None:
            self.workbench.series = stored.series
            self.runner.restore(stored.runner)

    @property
    def model(self) -> Model:
        with self.workbench.tracing:
            return self._source.model

    def taking(self, inputs: Mapping[str, object]) -> PreparedModel:
        """Defaults are folded and packed like any weight, so a run that gives some needs the model prepared anew."""
        fed = frozenset(info.name for info in self.face.defaults if info.name in inputs)
        if fed and fed not in self._feeding:
            with self.workbench.tracing:
                if fed not in self._feeding:
                    self._feeding[fed] = PreparedModel(self._request.feeding(fed, self.files))
        return self._feeding[fed] if fed else self

    def _look_up(self) -> _Stored | None:
        stored: _Stored | None = self._shelf.take(self._is_current) if self._shelf else None
        if stored is not None:
            skip_ids(stored.next_id)
        return stored

    def _is_current(self, stored: _Stored) -> bool:
        if not all(file.is_unchanged() for file in stored.files):
            return False
        return all(saved_format_of(self.devices, name) == saved for name, saved in stored.formats.items())

    def prepare(self) -> None:
        """Compile a model of fixed sizes before its first run."""
        face = self.face
        if face.boxed or not all(map(is_fixed, face.inputs)):
            return
        inputs = [*(Unknown(info.dtype, info.shape) for info in face.inputs), *face.state.values()]  # type: ignore[arg-type]
        with suppress(NeedsData):
            if all(map(is_fixed, face.accepted_inputs)) and not face.state and not self.runner.depends_on_data(inputs):
                self._source.end_tracing()  # before backends pack the weights, which is when memory peaks
            self.runner.prepare(inputs)

    def stats(self) -> dict[str, int]:
        pieces = [piece for file in self.files for _, piece in file.pieces]
        in_memory = [piece for piece in pieces if not isinstance(owner_of(piece), FileMapping)]
        in_memory += [value.data for value in self.runner.constants() if value.data is not None and is_resident(value)]
        held = _distinct_bytes(in_memory) + self.runner.plan_bytes()
        totals = Counter({"memory_bytes": held, "plans": self.runner.count_plans()})
        totals.update(programs_built=0, programs_from_cache=0)
        with self.workbench.calling:
            for device in self.devices.opened.values():
                totals.update(device.stats())
        for other in list(self._feeding.values()):
            totals.update(other.stats())
        return dict(totals)

    def save_if_quiet(self, owner: object) -> None:
        """For a program that goes on running: save in a thread, so that no run waits for the disk.

        The thread holds `owner`, whose finaliser the collector could else run there, closing what is being saved.
        """
        changed_at = self.workbench.changed_at
        delay = max(_QUIET_SECONDS, _LEAST_RUNNING_PER_SAVING * self._saving_took)
        if self._shelf is None:
            self.workbench.changed_at = None
        elif changed_at is not None and time.monotonic() > changed_at + delay and not self._is_saving():
            self._saver = threading.Thread(target=lambda _: self._save(), name="ferrule-save", args=[owner])
            with ignoring(RuntimeError):  # no more threads can be had, and closing will save
                self._saver.start()

    def _is_saving(self) -> bool:
        return self._saver is not None and self._saver.is_alive()

    def save(self) -> None:
        """Put what has been compiled into the cache, if any of it is new."""
        if self._saver is not None and self._is_saving() and self._saver is not threading.current_thread():
            self._saver.join()
        self._save()

    def _save(self) -> None:
        workbench, started = self.workbench, time.monotonic()
        if self._shelf is None or workbench.changed_at is None:
            return
        from ferrule.runtime.archiving import Archive

        for file in self.files:
            file.digest()  # before the locks, which a run with a new size waits for
        with workbench.tracing, workbench.calling, ignoring(FerruleError, MemoryError):
            workbench.changed_at, archive = None, None
            if not workbench.has_drawn_to_trace and (saved := self.runner.save()).traces:
                formats = {name: saved_format_of(self.devices, name) for name in self.devices.opened}
                archive = Archive.of(_Stored(self.files, self.face, formats, saved, workbench.series, new_id()))
        if archive is not None:
            with ignoring(OSError):
                self._shelf.put(archive)
        self._saving_took = time.monotonic() - started

    def close(self) -> None:
        """No run may be in progress."""
        try:
            while self._feeding:
                self._feeding.popitem()[1].close()
            self.runner.close()
        finally:
            self.devices.close()
            for file in self.files:
                file.forget_contents()


def _distinct_bytes(arrays: Sequence[np.ndarray]) -> int:
    """Several arrays may show the same memory."""
    total = reached = 0
    for start, end in sorted(span_of(array) for array in arrays if array.size):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
