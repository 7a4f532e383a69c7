"""ONNX's node tests on `cpu`. Each must pass, or be listed with a reason in `node_exceptions.toml`."""

import collections
import re
import tomllib
import warnings
from pathlib import Path

import pytest

from tests.readers.onnx_format.mutations import cases_by_operator, ending_of
from tests.readers.onnx_format.node_cases import NATIVE, cases, check

EXCEPTIONS = tomllib.loads(Path(__file__).with_name("node_exceptions.toml").read_text())["exception"]


@pytest.fixture(scope="module")
def outcomes():
    found = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, case in cases().items():
            try:
                found[name] = check(case, "cpu")
            except Exception as error:
                found[name] = error
    return found


def failures(outcomes):
    return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Exception)}


def test_every_failure_has_a_reason(outcomes):
    listed = re.compile("|".join(entry["cases"] for entry in EXCEPTIONS))
    assert {name: error for name, error in failures(outcomes).items() if not listed.fullmatch(name)} == {}


@pytest.mark.parametrize("entry", EXCEPTIONS, ids=lambda entry: entry["cases"])
def test_every_reason_has_a_failure(outcomes, entry):
    assert any(re.fullmatch(entry["cases"], name) for name in failures(outcomes))


def test_most_cases_run_on_the_kernels_alone(outcomes):
    tally = collections.Counter(outcome for outcome in outcomes.values() if isinstance(outcome, str))
    assert tally.total() >= 2150
    assert tally[NATIVE] >= 1700
    assert tally["with fallback"] == 0


@pytest.mark.filterwarnings("ignore")
def test_a_few_changed_cases_run_or_are_refused():
    """Here, since making the cases takes seconds. test_mutations.py has many more."""
    by_operator = cases_by_operator()
    assert {ending_of(seed, by_operator) for seed in range(2000, 2200)} == {"ran", "refused"}
