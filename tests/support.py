"""What tests in every folder share."""

import os

import pytest


def require(condition, why):
    """Skip a test that lacks a driver, a tool or the corpus. CI must have them all, so there it fails."""
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(why)
    pytest.skip(why, allow_module_level=True)


def slow(*values, **options):
    """Parameters that `make test` leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def exhaustive(*values, **options):
    """Parameters that `make test-slow` leaves out too."""
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.exhaustive], **options)


def sample_of(cases, every, slow_every=1):
    """The values of one parameter, of which `make test` runs one in `every`, and CI one in `slow_every`."""
    return [
        case if place % every == 0 else slow(case) if place % slow_every == 0 else exhaustive(case)
        for place, case in enumerate(cases)
    ]
