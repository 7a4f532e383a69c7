"""What a load asks for: which model, and every choice that the prepared model depends on."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ferrule.readers import read_model
from ferrule.readers.files import ModelFile, digest_of
from ferrule.readers.origin import Source, find_model
from ferrule.registry.discovery import given_objects, with_sections
from ferrule.runtime.feeding import Face
from ferrule.settings import Settings, backend_objects
from ferrule.system.spill import SMALLEST_SPILL, Spill, spill_folders

if TYPE_CHECKING:
    from ferrule.readers.model import Model
    from ferrule.readers.shapes import Shapes

_NO_PART_OF_A_MODEL = frozenset({"cache_bytes", "probe_timeout"})


def _is_unpacked_anew(path: Path) -> bool:
    """A PyInstaller build in one file unpacks what it carries into another folder at each start."""
    folder = getattr(sys, "_MEIPASS", "")
    return os.path.basename(folder).startswith("_MEI") and path.is_relative_to(folder)


class Request:
    def __init__(
        self,
        source: Source,
        settings: Settings,
        outputs: Sequence[str] | None,
        signature: str | None,
        shapes: Shapes | None,
    ) -> None:
        self.found = find_model(source)
        self.settings = with_sections(settings)
        self.outputs, self.signature, self.shapes = outputs, signature, shapes
        self._fed: frozenset[str] = frozenset()
        self._kept: Sequence[ModelFile] = ()
        where = self.found.where
        is_own = bool(backend_objects(settings) or given_objects(self.settings))
        is_file = not isinstance(where, bytes) and os.path.isfile(where)
        size = len(where) if isinstance(where, bytes) else os.path.getsize(where) if is_file else 0
        #: Small models that come as bytes are mostly made for one use.
        self.is_storable = not is_own and (is_file or size >= SMALLEST_SPILL)
        #: Whether a later process could name the same model.
        self.lasts = isinstance(where, bytes) or not _is_unpacked_anew(where)

    @cached_property
    def identity(self) -> str:
        """Equal for loads that give the same prepared model, as long as no file has changed."""
        where, settings = self.found.where, self.settings
        model = digest_of([where]) if isinstance(where, bytes) else os.fspath(where)
        names = sorted(name for name in settings.sources if name not in _NO_PART_OF_A_MODEL)
        chosen = [(name, settings.value(name)) for name in names if not name.startswith("limits.")]
        sections = [dict(settings.section(name)) for name in settings.backend]
        return repr([model, self.outputs, self.signature, self.shapes, chosen, sections, settings.limits])

    def feeding(self, defaults: frozenset[str], kept: Sequence[ModelFile]) -> Request:
        """For the model in the `kept` files, with these defaults as inputs. It is neither shared nor stored."""
        request = copy.copy(self)
        request._fed, request._kept, request.is_storable = defaults, kept, False
        return request

    def read(self, kept: Sequence[ModelFile] = ()) -> Model:
        """From the `kept` contents of the files, if there are any."""
        from ferrule.readers.shapes import replace_shapes

        spill = Spill(spill_folders(self.settings))
        try:
            model = read_model(self.found, self.settings.limits, self.signature, spill, kept or self._kept)
        finally:
            spill.close()
        if self._fed:
            model.feed_defaults(self._fed)
        if self.shapes is not None:
            replace_shapes(model, self.shapes)
        return model

    def face_of(self, model: Model) -> Face:
        from ferrule.runtime.outputs import chosen_outputs

        outputs = chosen_outputs(model, self.outputs)
        model.require_operators([info.name for info in outputs])
        rest = model.boxed, dict(model.state), model.draws_random()
        ends = model.inputs, model.accepted_inputs, outputs
        return Face(*ends, *rest, defaults=tuple(model.defaults), is_annotated=model.is_annotated)
