"""Gives pytest the conformance suite's `--backend` option.

pytest loads this in every project that has Ferrule installed. So it imports nothing, and adds the option only when
the suite is named: other projects have a `--backend` of their own.
"""

from typing import Any


def pytest_load_initial_conftests(parser: Any, args: list[str]) -> None:
    if any(argument.startswith("ferrule.testing") for argument in args):
        parser.addoption("--backend", metavar="NAME", help="the Ferrule backend to hold to the reference")
