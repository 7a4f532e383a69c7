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
