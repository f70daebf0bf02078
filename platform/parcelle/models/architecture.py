"""What parcelle needs to know of a kind of model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from parcelle.models.encoder import Fitted
from parcelle.models.objective import Objective
from parcelle.models.preprocessor import Preprocessor


@dataclass(frozen=True)
class Architecture:
    """Each folder of `models` lists its own by `model.encoder`, as `ARCHITECTURES` in `architectures.py`."""

    inputs: type[Preprocessor[Any]]
    build: Callable[[Any, Fitted], Objective]
    needs_labels: bool = False
    """Whether it has no pretraining objective."""
