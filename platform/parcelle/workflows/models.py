"""`parcelle models`, and `parcelle.load`."""

import os
from dataclasses import replace
from typing import Any

from parcelle.bundle import MANIFEST, Bundle
from parcelle.data.corpus import Place
from parcelle.storage import Location
from parcelle.tracking import registry


def load(model: str | os.PathLike[str]) -> Bundle:
    """The model that NAME, NAME@ALIAS, models:/NAME/VERSION or a bundle's folder stands for."""
    text = os.fspath(model)
    if not text.startswith("models:/") and (
        not registry.is_reference(text) or (Location.of(text) / MANIFEST).exists()
    ):
        return Bundle.load(text)
    version = registry.resolve(text)
    with registry.downloaded(version) as folder:
        bundle = Bundle.load(folder)
    registered = {"name": version.name, "version": version.version, "aliases": list(version.aliases)}
    return replace(bundle, facts={**bundle.facts, **registered})


def list_models() -> list[registry.Version]:
    return registry.versions()


def describe(model: str) -> dict[str, Any]:
    bundle = load(model)
    return {
        **bundle.facts,
        "parameters": sum(parameter.numel() for parameter in bundle.objective.parameters()),
        "atlases": {name: atlas.regions for name, atlas in bundle.atlases.items()},
        "config": bundle.config.model_dump(mode="json"),
    }


def promote(model: str, alias: str) -> registry.Version:
    version = registry.resolve(model)
    registry.set_alias(version, alias)
    return version


def export(model: str, out: Place) -> None:
    """Write a bundle to share: without its record of people, or settings that can name them or this machine."""
    Location.of(out).require_empty()
    bundle = load(model)
    config = bundle.config
    public = {
        "start_from": None,
        "data": config.data.model_copy(update={"where": None}),
        "cluster": config.cluster.model_copy(update={"storage": None}),
    }
    facts = {
        key: value for key, value in bundle.facts.items() if key not in ("run", "aliases", "label_records")
    }
    replace(
        bundle, config=config.model_copy(update=public), facts=facts, seen_scans=None, seen_labels=None
    ).save(out)
