"""A fixture for tests of settings and searches, which the machine's own settings must not reach."""

import os

import pytest

# These steer the tests, and are not settings of Ferrule.
TEST_VARIABLES = ("FERRULE_CORPUS", "FERRULE_TEST_")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        if name.startswith(("FERRULE_", "OCL_ICD_", "OPENCL_VENDOR")) and not name.startswith(TEST_VARIABLES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
