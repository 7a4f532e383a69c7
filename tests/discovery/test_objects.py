import pickle
import types

import numpy as np
import pytest

import ferrule
from tests.core.support import ChoosyDevice
from tests.discovery.support import Acme, negation

X = np.array([1, -2, 3], np.float32)


def backend_of(session):
    (result,) = session.run(X).values()
    np.testing.assert_array_equal(result, -X)
    (record,) = session.placement()
    return record.backend


@pytest.mark.parametrize("listed", [lambda b: b, lambda b: [b, "cpu"], lambda b: (b, b, "auto")])
def test_an_object_needs_no_packaging(listed):
    assert backend_of(ferrule.load(negation(), backend=listed(Acme()))) == "acme"


def test_what_an_object_declines_falls_back():
    with pytest.warns(ferrule.FallbackWarning):
        assert backend_of(ferrule.load(negation(), backend=Acme(lambda: ChoosyDevice(lambda node: False)))) == "cpu"


def test_an_object_comes_before_an_installed_backend_for_its_own_session_alone():
    backend = Acme(name="cpu")
    ferrule.load(negation(), backend=backend, config={"cpu": {"level": 2}})
    assert backend.section == {"level": 2}
    with pytest.raises(ferrule.ConfigError, match=r"cpu\.level"):
        ferrule.load(negation(), config={"cpu": {"level": 2}})


def test_a_pickled_session_takes_its_backend_along():
    assert backend_of(pickle.loads(pickle.dumps(ferrule.load(negation(), backend=Acme())))) == "acme"


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (Acme, r"write Acme\(\)"),
        (Acme(name=None), "has a `name`"),
        ([Acme(), Acme()], "two of these objects have the name 'acme'"),
        (Acme(name="host"), "cannot have the name 'host'"),
        (Acme(name="auto"), "cannot have the name 'auto'"),
        (types.SimpleNamespace(name="acme"), "got a SimpleNamespace"),
    ],
)
def test_what_is_no_backend_is_explained(backend, message):
    with pytest.raises(ferrule.ConfigError, match=message):
        ferrule.load(negation(), backend=backend)


def test_an_object_for_a_later_ferrule_is_refused():
    with pytest.raises(ferrule.BackendUnavailable, match="API version 99"):
        ferrule.load(negation(), backend=Acme(api_version=99))
