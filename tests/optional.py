"""healpy, the tests' reference. Without it, a test is skipped when it first uses it."""

import pytest


class _Healpy:
    def __getattr__(self, name):
        if name.startswith(("_", "pytest")):  # pytest probes a module's names as it collects
            raise AttributeError(name)
        reason = "needs healpy, which has no build for Python 3.15"
        return getattr(pytest.importorskip("healpy", reason=reason), name)


healpy = _Healpy()
