"""What release 0.1.0 stored, as today's code reads it. Nothing else knows of those formats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from parcelle.bundle.contents import HEAD, Contents, Part
from parcelle.core.config import flatten, overridden, pruned, read_settings, shipped, with_keys
from parcelle.core.errors import ParcelleError
from parcelle.models.catalogue import config_of, config_type
from parcelle.models.config import PretrainConfig

_OWN_LAYERS = {"model.shared": False}
"""In that release, every atlas had layers of its own."""
_MASKING = {"gmae.hide": "region", "gmae.node_loss": "mean", "gmae.structure_loss": "balanced"}
_CONTRAST = {"gcl.denominator": "all", "gcl.diffuse_twice": False}
_UNDIFFUSED = {"gmae.structure_weight": 0.5, "gmae.diffuse_target": False}
_EARLY_STOP = {"autoencoder.diffusion.patience": 150}
_CHANGED_SINCE: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("gmae", "hgmae"), _MASKING),
    **dict.fromkeys(("gcl", "hgcl"), _CONTRAST),
    **dict.fromkeys(("braingfm", "brain-hypergfm", "gdt"), _MASKING | _UNDIFFUSED),
    **dict.fromkeys(("braingfm-diff", "brain-hypergfm-diff", "gdt-diff"), _MASKING | _CONTRAST),
    **dict.fromkeys(("autoencoder-paper", "autoencoder-paper-task"), _EARLY_STOP),
    "transformer": {
        "input.features": "tangent",
        "model.width": 128,
        "train.epochs": 12,
        "train.learning_rate": 0.003,
    },
    "large": {"input.features": "tangent"},
}
_RENAMED = {"default": "kernel"}


def from_format_1(old: Contents) -> Contents:
    """It held every model's keys, one head at most, and one record of labels."""
    parts, facts = dict(old.parts), dict(old.facts)
    folders, target = [f"finetuned/{name}" for name in facts.pop("label_records", ())], None
    if head := parts.pop("diagnosis", None):
        facts["target"] = _recipe_name(head.settings)
        parts[HEAD + facts["target"]] = _head(head, facts.get("labelled_people", 0))
        if len(folders) <= 1:
            target = {"name": head.settings["label"], "classes": head.settings["classes"]}
    seen, in_weights = old.people["labels"], target is None or facts.get("mode") != "probe"
    record = {"target": target, "seen": seen, "fingerprints": folders, "in_weights": in_weights}
    people = {
        "scans": old.people["scans"],
        "labels": [record] if seen and seen["hashes"] else [],
        "labels_known": not facts.pop("earlier_labels_unknown", False) and seen is not None,
    }
    return replace(old, config=_config(old.config), parts=parts, people=people, facts=facts)


def _config(values: Mapping[str, Any]) -> dict[str, Any]:
    return pruned(config_type(values), with_keys(values, _OWN_LAYERS))


def _recipe_name(settings: Mapping[str, Any]) -> str:
    described = {
        read_settings("finetune", str(file)).get("description"): name
        for name, file in shipped("finetune").items()
    }
    return described.get(settings["recipe"]["description"], settings["label"])


def _head(old: Part, people: int) -> Part:
    names = {
        "weights": "network/weights",
        "offsets": "network/offsets",
        "baseline_weights": "linear/weights",
        "baseline_offsets": "linear/offsets",
        "baseline_mean": "reference",
    }
    arrays, count = dict[str, Any](), len(old.settings["atlases"])
    for at in range(count):
        arrays |= {f"{at}/{new}": old.arrays[f"{at}/{name}"] for name, new in names.items()}
        arrays |= {f"{at}/means": arrays[f"{at}/reference"][None], f"{at}/bias": old.arrays["bias"]}
    added = {
        "shares": old.settings["prior"],
        "mixes": [old.settings["mix"]] * count,
        "validity": {},
        "cohorts": {"(not recorded)": people},
        "fewest_volumes": None,
    }
    return Part({**old.settings, **added}, arrays)


def former_config(source: str, overrides: Sequence[str]) -> PretrainConfig | None:
    """What the same command trained in that release, whose run may still be waiting to resume."""
    values = with_keys(
        read_settings("pretrain", _RENAMED.get(source, source)), _CHANGED_SINCE.get(source, {})
    )
    try:
        values = overridden(values, overrides)
        config = config_of(values)  # A key that it lacked means that this is no such command.
        return None if "model.shared" in flatten(values) else config_of(_config(config.model_dump()))
    except ParcelleError:
        return None


def run_settings(config: PretrainConfig) -> dict[str, Any]:
    """The settings that name a run: those off their defaults, with `model.shared` false as that release had it."""
    chosen = flatten(config.model_dump(mode="json", exclude_defaults=True))
    chosen.pop("model.shared", None)
    return chosen | ({"model.shared": True} if getattr(config.model, "shared", False) else {})
