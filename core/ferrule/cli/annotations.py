"""What a model's own metadata tells the commands."""

from __future__ import annotations

import warnings

from ferrule.errors import ModelError
from ferrule.readers.annotations import Annotations
from ferrule.readers.model import Model
from ferrule.session import Session


def annotations_of(source: Model | Session) -> Annotations:
    """The model runs without them, so damage in them is a warning."""
    if isinstance(source, Session):
        if not source._face.is_annotated:  # after a warm start, the model need not be parsed
            return Annotations()
        source = source._model
    try:
        return source.annotations()
    except ModelError as error:
        warnings.warn(f"The model's metadata is not used, since {error}.", stacklevel=1)
        return Annotations()
