"""leakgrid: train or load models, defend them, attack them, and rank what leaks."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Resolved on first use: importing torch takes seconds, and `leakgrid --help` should not.
_HOMES = {
    "run": "leakgrid.benchmark.api",
    "audit": "leakgrid.benchmark.audit",
    "export": "leakgrid.benchmark.export.api",
    "watch": "leakgrid.benchmark.watch",
    "InputError": "leakgrid.utils.errors",
}
__all__ = [*_HOMES, "stats"]


def __getattr__(name: str) -> Any:
    if name == "stats":
        return import_module("leakgrid.stats")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'leakgrid' has no attribute {name!r}")
