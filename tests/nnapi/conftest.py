"""Tests of values run on the library that FERRULE_NNAPI_LIBRARY_PATH names, else on the stand-in.

Tests that need a device to pose or to fail always use the stand-in.
"""

import os
import shutil

import pytest

from tests.nnapi.standin import NEWEST, StandIn
from tests.support import require


@pytest.fixture(autouse=True, scope="package")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRULE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def pose(monkeypatch):
    """Makes a stand-in. Afterwards, no rule of the headers may have been broken and no handle left."""
    require(shutil.which("c++"), "needs a C++ compiler (build-essential)")
    monkeypatch.delenv("FERRULE_NNAPI_DEVICE", raising=False)
    made = []

    def make(*devices, level=NEWEST):
        made.append(StandIn(level, devices or None))
        return made[-1]

    yield make
    for standin in made:
        assert standin.seen("violation") == []
        assert standin.live_handles == 0


@pytest.fixture
def config(request):
    return {} if os.environ.get("FERRULE_NNAPI_LIBRARY_PATH") else request.getfixturevalue("pose")().config()
