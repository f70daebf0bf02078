"""The settings of a sweep: a grid of ablations over seeds, or a search."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, model_validator

from parcelle.config.loading import Section, load_settings, overridden, read_settings, set_key, validate
from parcelle.config.pretrain import PretrainConfig
from parcelle.errors import ParcelleError

MAX_TRIALS = 2_000
ATLAS_AXIS = "Atlas"

Changes = dict[str, Any]
"""Dotted pretraining keys and their values. `base` names another config, and `method` how a row is scored."""

PRETRAINED = (None, "probe", "full")
"""The methods that score a pretrained model. None is the recipe's mode."""
SEEDED = (*PRETRAINED, "scratch", "pca", "umap")
METHODS = (*SEEDED, "tangent", "pearson")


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
    rungs: Annotated[int, Field(ge=1, le=6)] = 3
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    space: dict[str, Range | list[bool | int | float | str]] = Field(min_length=1)


class Sweep(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    description: str = ""
    base: str = "default"
    settings: Changes = Field(default_factory=dict)
    recipe: str | None = None
    seeds: tuple[NonNegativeInt, ...] = Field((0, 1, 2), min_length=1)
    grid: dict[str, Annotated[dict[str, Changes], Field(min_length=1)]] = Field(default_factory=dict)
    by_atlas: bool = False
    plot: Literal["points", "lines"] = "points"
    search: SearchConfig | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.grid) == bool(self.search):
            raise ValueError("A sweep has either a `grid` or a `search`.")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds must differ from each other.")
        if math.prod(map(len, self.grid.values())) * len(self.seeds) > MAX_TRIALS:
            raise ValueError(f"grid and seeds give more than {MAX_TRIALS:,} trials.")
        for changes in (each for axis in self.grid.values() for each in axis.values()):
            if changes.get("method") not in METHODS:
                raise ValueError(f"In grid, method must be one of {', '.join(map(str, METHODS[1:]))}.")
        return self

    def rows(
        self, atlases: Sequence[str], more: Mapping[str, Changes]
    ) -> list[tuple[dict[str, str], Changes]]:
        """Each combination of the axes' choices, with `more` on the first: its label on each, and its changes."""
        axes = {
            axis: choices | (dict(more) if at == 0 else {})
            for at, (axis, choices) in enumerate(self.grid.items())
        }
        if self.by_atlas:
            axes[ATLAS_AXIS] = {atlas: {"data.atlases": [atlas]} for atlas in atlases}
        rows = []
        for labels in itertools.product(*axes.values()):
            chosen = dict(zip(axes, labels, strict=True))
            rows.append(
                (chosen, {key: value for axis in axes for key, value in axes[axis][chosen[axis]].items()})
            )
        return rows

    def config(self, changes: Mapping[str, Any], overrides: Sequence[str]) -> PretrainConfig:
        """The base config, then `settings`, then the command line, then the trial's own changes."""
        values = read_settings("pretrain", changes.get("base", self.base))
        for key, value in self.settings.items():
            set_key(values, key, value)
        own = {key: changes[key] for key in changes if key not in ("base", "method")}
        if changes.get("method") not in PRETRAINED:
            own["train.epochs"] = 0
        return changed(overridden(values, overrides), own)


def changed(values: dict[str, Any], changes: Mapping[str, Any]) -> PretrainConfig:
    for key, value in changes.items():
        set_key(values, key, value)
    return validate(PretrainConfig, values)


def load_sweep(
    source: str | os.PathLike[str], overrides: Sequence[str]
) -> tuple[Sweep, list[str], list[str]]:
    """The sweep, and the overrides that are left for pretraining and for the recipe.

    A key goes by its first part. `recipe.` sends it to the recipe, which also gets `folds.` keys.
    """
    own, pretraining, scoring = list[str](), list[str](), list[str]()
    for override in overrides:
        section = override.partition("=")[0].partition(".")[0]
        if override.startswith("recipe.") or section == "folds":
            scoring.append(override.removeprefix("recipe."))
        else:
            (own if section in Sweep.model_fields else pretraining).append(override)
    sweep = load_settings(Sweep, "sweeps", source, own)
    varied = {key for axis in sweep.grid.values() for changes in axis.values() for key in changes}
    varied |= set(sweep.search.space if sweep.search else ())
    if fixed := sorted(varied & {override.partition("=")[0] for override in overrides}):
        raise ParcelleError(
            f"The sweep varies {fixed[0]}, so it cannot also be set. Edit a copy of the sweep's file."
        )
    return sweep, pretraining, scoring
