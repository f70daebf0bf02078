"""Settings that a sweep chose by people's labels.

A model that is pretrained again with a winning setting scores too well on the people who chose it, just as the winner
does. So the winner's folder notes its setting, and a later run with that setting inherits the record of those people.
"""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from parcelle.core.config import flatten
from parcelle.core.storage import Location, run_storage
from parcelle.model import Model
from parcelle.models.config import PretrainConfig

logger = logging.getLogger(__name__)

_FILE = "choice.json"
_NO_SETTINGS = ("seed", "cluster.", "targets", "data.where", "data.shared_ids")
_RETYPED = 0.05
"""A number that is copied from a report may be rounded by this share."""


def note_choice(
    folder: Location, winner: PretrainConfig, keys: Collection[str], base: PretrainConfig
) -> None:
    """Note the winner's setting: its value of each of the `keys` that the sweep varied, of which `base` may be one.

    If the winner has the values of the sweep's `base` config for all of them, the sweep's other changes are part of the
    setting. So that config, unchanged, is never taken to be chosen.
    """
    won, usual = _settings(winner), _settings(base)
    changed = {key for key in won if usual.get(key) != won[key]}
    varied = {key for key in won if any(f"{key}.".startswith(f"{each}.") for each in keys)}
    varied |= changed if "base" in keys else set()
    if varied and changed:
        chosen = varied if varied & changed else varied | changed
        (folder / _FILE).write_json({key: won[key] for key in sorted({*chosen, "model.encoder"})})


def with_choices(model: Model) -> Model:
    """The model with the record of the people who chose its setting, in any sweep that its storage holds."""
    settings, record = _settings(model.config), model.record
    for folder in (run_storage(model.config.cluster.storage) / "runs").children():
        if not (file := folder / _FILE).exists():
            continue
        if all(_alike(value, settings.get(key)) for key, value in file.read_json().items()):
            winner = Model.load(folder / "model")
            logger.info(
                "The sweep %s chose this setting, so the model cannot be tested on the labels that chose it.",
                winner.facts["sweep"],
            )
            choices = winner.record.keeping(each for each in winner.record.labels if each.use == "selection")
            record = record.inheriting(choices)
    return replace(model, record=record)


def _settings(config: PretrainConfig) -> Mapping[str, Any]:
    values = flatten(config.model_dump(mode="json"))
    return {key: value for key, value in values.items() if not key.startswith(_NO_SETTINGS)}


def _alike(chosen: Any, value: Any) -> bool:
    numbers = isinstance(chosen, float) and isinstance(value, float)
    return math.isclose(chosen, value, rel_tol=_RETYPED) if numbers else chosen == value
