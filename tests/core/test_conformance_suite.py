from contextlib import closing

import pytest

from ferrule.registry import devices
from ferrule.settings import load_settings
from ferrule.testing import test_conformance as suite
from tests.core.support import ChoosyDevice


def check_accepting(monkeypatch, kinds):
    opened = {"choosy": ChoosyDevice(lambda node: node.kind in kinds), "reference": ChoosyDevice()}
    monkeypatch.setattr(devices, "open_preferred", lambda settings: opened)
    with closing(devices.Devices(load_settings(fallback=False))) as chosen:
        suite.test_accepts_at_least_one_case(chosen, "choosy")


def test_a_backend_fails_only_if_it_declines_every_case(monkeypatch):
    check_accepting(monkeypatch, ["matmul"])
    with pytest.raises(pytest.fail.Exception, match=r"'choosy' declined all \d+ cases.*choosy: no \w+ here"):
        check_accepting(monkeypatch, [])
