"""The settings of a sweep: a grid of ablations over seeds, or a search."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, model_validator

from parcelle.cluster.search_space import MAX_TRIALS, SearchConfig
from parcelle.core.config import (
    Section,
    flatten,
    has_key,
    load_settings,
    overridden,
    read_settings,
    reasons_unread,
    require_read,
    with_keys,
)
from parcelle.core.errors import ParcelleError
from parcelle.models.catalogue import config_of, config_type
from parcelle.models.config import PretrainConfig

ATLAS_AXIS = "Atlas"

Changes = dict[str, Any]
"""Dotted pretraining keys and their values. `base` names another config, and `method` how a row is scored."""

PRETRAINED = (None, "probe", "full")
"""The methods that score a pretrained model. None is the recipe's mode."""
SEEDED = (*PRETRAINED, "scratch", "pca", "umap")
METHODS = (*SEEDED, "tangent", "pearson")


class Sweep(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    description: str = ""
    """A line that describes the sweep in its report."""
    base: str = "default"
    """The pretraining config that trials start from."""
    settings: Changes = Field(default_factory=dict)
    """Pretraining keys to change in every trial."""
    recipe: str | None = None
    """The recipe that scores trials. Unset, it is `abide`, or `synthetic` for synthetic scans. A restorer is
    then scored by its error at held-out sites, with no labels."""
    seeds: tuple[NonNegativeInt, ...] = Field((0, 1, 2), min_length=1)
    """Each combination of a grid runs under each of these seeds."""
    grid: dict[str, Annotated[dict[str, Changes], Field(min_length=1)]] = Field(default_factory=dict)
    """The axes to cross. Each maps the names of its choices to the keys that they change."""
    by_atlas: bool = False
    """Add an axis of the corpus's atlases."""
    plot: Literal["points", "lines"] = "points"
    """`lines` joins the points in the report's figure."""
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

    @property
    def varied(self) -> set[str]:
        """The keys that differ between trials."""
        in_grid = {key for axis in self.grid.values() for changes in axis.values() for key in changes}
        return in_grid | set(self.search.space if self.search else ())

    def rows(
        self, atlases: Sequence[str], more: Mapping[str, Changes], by_atlas: bool = True
    ) -> list[tuple[dict[str, str], Changes]]:
        """Each row's label on every axis, and its changes. `more` adds choices to the first axis."""
        axes = {
            axis: choices | (dict(more) if at == 0 else {})
            for at, (axis, choices) in enumerate(self.grid.items())
        }
        if self.by_atlas and by_atlas:
            axes[ATLAS_AXIS] = {atlas: {"data.atlases": [atlas]} for atlas in atlases}
        rows = []
        for labels in itertools.product(*axes.values()):
            chosen = dict(zip(axes, labels, strict=True))
            rows.append(
                (chosen, {key: value for axis in axes for key, value in axes[axis][chosen[axis]].items()})
            )
        return rows

    def config(self, changes: Mapping[str, Any], overrides: Sequence[str]) -> PretrainConfig:
        """The base config, then `settings`, then the command line, then the trial's own changes.

        Rows may be different models, so each takes those of the common settings that it reads.
        """
        values = read_settings("pretrain", changes.get("base", self.base))
        own = {key: changes[key] for key in changes if key not in ("base", "method")}
        if changes.get("method") not in PRETRAINED:
            own["train.epochs"] = 0
        common = self._common(overrides)
        kind = config_type(with_keys(values, common | own))
        return changed(with_keys(values, {key: common[key] for key in common if has_key(kind, key)}), own)

    def _common(self, overrides: Sequence[str]) -> Changes:
        return flatten(overridden(with_keys({}, self.settings), overrides))

    def require_read(self, overrides: Sequence[str]) -> None:
        """Refuse a common setting that no row reads."""
        rows = [changes for _, changes in self.rows([], {}, by_atlas=False)]
        configs = [self.config(changes, overrides) for changes in rows]
        for key, value in self._common(overrides).items():
            if not any(has_key(type(config), key) and not reasons_unread(config, key) for config in configs):
                changed(configs[0].model_dump(exclude_defaults=True), {key: value})


def changed(values: Mapping[str, Any], changes: Mapping[str, Any]) -> PretrainConfig:
    """A key that a sweep varies must be read, or the sweep would find no effect where there may be one."""
    config = config_of(with_keys(values, changes))
    require_read(config, [], list(changes))
    return config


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
    if fixed := sorted(sweep.varied & {override.partition("=")[0] for override in overrides}):
        raise ParcelleError(
            f"The sweep varies {fixed[0]}, so it cannot also be set.", "Edit a copy of the sweep's file."
        )
    sweep.require_read(pretraining)
    return sweep, pretraining, scoring
