import os

import pytest


def need(is_there, what):
    """Skip a test that lacks something, except in CI, where a skip would go unnoticed."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
