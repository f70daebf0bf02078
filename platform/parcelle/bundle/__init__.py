"""A model's files, and the migration of earlier formats."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """Each model that release 0.1.0 registered holds a script that imports `Bundle` from here."""
    if name != "Bundle":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("parcelle").Model
