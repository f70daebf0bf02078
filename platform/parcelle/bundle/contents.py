"""What a bundle holds, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]
HEAD = "head:"
"""What the name of a part that is a head begins with."""


@dataclass(frozen=True)
class Part:
    """Something fitted on top of the network: a head or a generator."""

    settings: Mapping[str, Any]
    arrays: Arrays


@dataclass(frozen=True)
class Contents:
    config: dict[str, Any]
    plugins: Mapping[str, str]
    weights: Arrays
    atlases: list[tuple[dict[str, Any], Arrays]]
    """Each atlas, with its fitted preprocessing."""
    parts: Mapping[str, Part]
    people: dict[str, Any]
    facts: dict[str, Any]
