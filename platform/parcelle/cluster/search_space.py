"""The settings of a search over pretraining keys."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from parcelle.core.config import Section

MAX_TRIALS = 2_000


class Range(Section):
    """Whole numbers if both ends are."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("In search.space, low must be below high, and above 0 for a log scale.")
        return self


class SearchConfig(Section):
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] = 20
    """The number of trials."""
    rungs: Annotated[int, Field(ge=1, le=6)] = 3
    """How many times a trial is scored as it trains. The weaker half stops each time."""
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """The share of labelled people who are set aside to score the winner."""
    space: dict[str, Range | list[bool | int | float | str]] = Field(min_length=1)
    """For each key to vary, a list of choices or `{low: A, high: B, log: false}`."""
