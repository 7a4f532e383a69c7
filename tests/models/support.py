"""Zoo models and backends for tests, which skip when one is missing."""

import functools

import ferrule
from benchmarks import zoo
from tests.support import require


def zoo_path(name, mnn=None):
    try:
        return zoo.path(name, mnn)
    except zoo.Unavailable as error:
        require(False, str(error))


def zoo_inputs(name, **options):
    try:
        return zoo.inputs(name, **options)
    except zoo.Unavailable as error:
        require(False, str(error))


@functools.cache
def _backends():
    return {info.name: info for info in ferrule.backends()}


def require_backend(name):
    require(_backends()[name].available, f"{name} is unavailable: {_backends()[name].reason}")
