"""The element types that numpy lacks."""

from __future__ import annotations

import numpy as np

from ferrule.errors import ModelError


def narrow_dtype(name: str) -> np.dtype:
    """bfloat16, or a type of 8 bits or fewer, by ml_dtypes' name for it."""
    try:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    except (ImportError, AttributeError):
        raise ModelError(f"{name} tensors need a recent ml_dtypes. Run `pip install -U ml_dtypes`") from None
