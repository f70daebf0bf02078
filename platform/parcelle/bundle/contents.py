"""What a bundle holds, as JSON values and arrays. Migrations work on this, and so need none of today's classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]
HEAD, NORM = "head:", "norm:"
"""The prefixes, among the parts, of a head's name and of a norm's atlas."""
ROSTERS = "rosters"
"""The name of the part that holds the fingerprints of the people whose labels the model learned from."""


@dataclass(frozen=True)
class Part:
    """Something fitted on top of the network: a head or a generator."""

    settings: Mapping[str, Any]
    arrays: Arrays


@dataclass(frozen=True)
class Contents:
    config: dict[str, Any]
    plugins: Mapping[str, str]
    """The package of each plug-in that the config names."""
    weights: Arrays
    atlases: list[tuple[dict[str, Any], Arrays]]
    """Each atlas, with its fitted preprocessing."""
    parts: Mapping[str, Part]
    people: dict[str, Any]
    """The record of whose scans and labels the model learned from."""
    facts: dict[str, Any]
    """What `parcelle models show` prints."""
    network: Mapping[str, Any] = field(default_factory=dict)
    """The network's size and atlases, which it prints too. Earlier releases did not store them."""
