"""A test that lacks something on this machine skips for users, and fails in CI, where nothing may be missing."""

import importlib
import os
import shutil

import pytest


def missing(what):
    """End the test, or at import time the module, for want of `what`."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}", pytrace=False)
    pytest.skip(f"needs {what}", allow_module_level=True)


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        missing(f"the Python module {name} ({error})")


def need_program(name):
    return shutil.which(name) or missing(f"the program {name}")
