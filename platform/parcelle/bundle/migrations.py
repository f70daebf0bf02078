"""Earlier bundles and runs, as today's code reads them. No other file knows their earlier formats.

To change what a bundle stores, write a function from the last format's `Contents` to the new, and append it to
`BUNDLE`. To change a shipped config, record its released values in `_SHIPPED_IN_0_1_0` or a table like it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from parcelle.bundle.contents import HEAD, Contents, Part
from parcelle.core.config import flatten, overridden, pruned, read_settings, shipped, with_keys
from parcelle.core.errors import ParcelleError
from parcelle.core.formats import Format
from parcelle.core.storage import Location
from parcelle.models.catalogue import config_of, config_type
from parcelle.models.config import PretrainConfig

_OWN_LAYERS = {"model.shared": False}
"""In release 0.1.0, every atlas had layers of its own."""


def _from_format_1(old: Contents) -> Contents:
    """Release 0.1.0 stored the config keys of all kinds of model, one head at most, and one record of labels."""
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
    """A head had no name, so it takes that of the shipped recipe with its description, or else of its label."""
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


def _from_format_2(old: Contents) -> Contents:
    """Release 0.2.0 stored no sites with a head, and no rosters with the record of people."""
    parts = {
        name: _without_sites(part) if name.startswith(HEAD) else part for name, part in old.parts.items()
    }
    return replace(old, parts=parts, people=_people(old))


def _without_sites(head: Part) -> Part:
    """A head recorded neither its sites nor its test, and kept its atlases' mixes apart."""
    settings = dict(head.settings)
    atlases = [
        {"atlas": atlas, "mix": mix, "sites": [], "sites_recorded": False}
        for atlas, mix in zip(settings["atlases"], settings.pop("mixes"), strict=True)
    ]
    added: dict[str, Any] = {"atlases": atlases, "training": {}, "evidence": None, "matrix_kind": "pearson"}
    return Part(settings | added, head.arrays)


def _people(old: Contents) -> dict[str, Any]:
    """The fingerprints of labelled people were in folders of the home, which are still read."""

    def training_set(
        hashed: Mapping[str, Any], label: Any = None, use: str = "head", folders: Any = ()
    ) -> Any:
        return {**hashed, "label": label, "use": use, "rosters": folders}

    labels = [
        training_set(
            each["seen"], each["target"], "encoder" if each["in_weights"] else "head", each["fingerprints"]
        )
        for each in old.people["labels"]
    ]
    # A sweep noted its choice as labels in the weights, and did so before any fine-tuning.
    if "sweep" in old.facts and not old.config.get("start_from"):
        for first in [each for each in labels if each["use"] == "encoder"][:1]:
            first["use"] = "selection"
    scans = old.people["scans"] and training_set(old.people["scans"])
    return {**old.people, "scans": scans, "labels": labels, "rosters": {}}


BUNDLE = Format("model", [_from_format_1, _from_format_2])

_MASKING = {"gmae.hide": "region", "gmae.node_loss": "mean", "gmae.structure_loss": "balanced"}
_CONTRAST = {"gcl.denominator": "all", "gcl.diffuse_twice": False}
_UNDIFFUSED = {"gmae.structure_weight": 0.5, "gmae.diffuse_target": False}
_EARLY_STOP = {"autoencoder.diffusion.patience": 150}
_SHIPPED_IN_0_1_0: dict[str, dict[str, Any]] = {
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
"""The values of shipped configs that have changed since."""
_RENAMED = {"default": "kernel"}
"""Today's name for a config that was shipped under another."""


def former_config(source: str, overrides: Sequence[str]) -> PretrainConfig | None:
    """The config that the same command had in release 0.1.0, whose run may still be waiting to resume.

    It is None if the command uses a key that the release lacked.
    """
    values = with_keys(
        read_settings("pretrain", _RENAMED.get(source, source)), _SHIPPED_IN_0_1_0.get(source, {})
    )
    try:
        values = overridden(values, overrides)
        config = config_of(values)
        return None if "model.shared" in flatten(values) else config_of(_config(config.model_dump()))
    except ParcelleError:
        return None


def run_settings(config: PretrainConfig) -> dict[str, Any]:
    """The settings that identify a run: those that differ from their defaults.

    `model.shared` counts as false by default, as it was in release 0.1.0, so that its runs keep their folders.
    """
    chosen = flatten(config.model_dump(mode="json", exclude_defaults=True))
    chosen.pop("model.shared", None)
    return chosen | ({"model.shared": True} if getattr(config.model, "shared", False) else {})


def read_run_record(folder: Location) -> dict[str, Any] | None:
    """A run's `run.json`, if it has one. Releases up to 0.2.0 split people by ID alone, and stored no `groups`."""
    file = folder / "run.json"
    return {"groups": [], **file.read_json()} if file.exists() else None
