"""Load a model from its registered name or its folder, and register a fine-tuned one."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from parcelle.bundle.files import is_bundle
from parcelle.core.config import flatten
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location
from parcelle.core.wording import file_name
from parcelle.corpus.store import Place
from parcelle.model import Model
from parcelle.study.recipe import Recipe
from parcelle.tracking import registry
from parcelle.tracking.client import TrackingError
from parcelle.tracking.runs import TrackedRun

ModelLike = str | os.PathLike[str] | Model | registry.Version

_log = logging.getLogger(__name__)


def load(model: ModelLike) -> Model:
    """Open a pretrained, fine-tuned or calibrated model.

    Args:
        model: NAME (its newest version), NAME@ALIAS, models:/NAME/VERSION, or a model's folder.
    """
    if isinstance(model, Model):
        return model
    with _folder_of(name_of(model)) as (folder, registered):
        found = Model.load(folder)
    return replace(found, facts={**found.facts, **registered})


def summary_of(model: ModelLike) -> dict[str, Any]:
    if isinstance(model, Model):
        return model.summary()
    with _folder_of(name_of(model)) as (folder, registered):
        return Model.summary_in(folder) | registered


@contextmanager
def _folder_of(model: str) -> Iterator[tuple[Place, dict[str, Any]]]:
    """A model's bundle, and the facts that the registry adds."""
    if not model.startswith("models:/") and (
        not registry.is_reference(model) or is_bundle(Location.of(model))
    ):
        yield model, {}
        return
    version = registry.resolve(model)
    with registry.downloaded(version) as folder:
        yield folder, {"name": version.name, "version": version.version, "aliases": list(version.aliases)}


def name_of(model: ModelLike) -> str:
    if isinstance(model, Model):
        return str(model.facts.get("name", "model"))
    return model.uri if isinstance(model, registry.Version) else os.fspath(model)


def load_each(models: ModelLike | Sequence[ModelLike] | None) -> dict[str, Model]:
    """Load any number of models, keyed by names that a report may show, so a folder's path is cut short.

    Folders of one name get their parent's name too, and any models that still share a name are numbered.
    """
    several = isinstance(models, Sequence) and not isinstance(models, str)
    given: Any = models if several else [] if models is None else [models]
    if odd := [each for each in given if not isinstance(each, str | os.PathLike | Model | registry.Version)]:
        raise ParcelleError(
            f"A model is given by its name or folder, or as a Model, but one is a {type(odd[0]).__name__}.",
            "Give scans as data=, and scikit-learn estimators as methods=.",
        )
    distinct = list(
        {at if isinstance(each, Model) else name_of(each): each for at, each in enumerate(given)}.values()
    )
    names, loaded = [file_name(name_of(each)) for each in distinct], dict[str, Model]()
    for each, name in zip(distinct, names, strict=True):
        if names.count(name) > 1 and name != name_of(each):
            name = "/".join(PurePath(name_of(each)).parts[-2:])
        loaded[f"{name} {len(loaded) + 1}" if name in loaded else name] = load(each)
    return loaded


def tuned_name(parent: Model | None, recipe: str) -> str:
    stem = (parent.facts.get("name") or ("model" if parent.atlases else "scratch")) if parent else "linear"
    return re.sub(r"[^A-Za-z0-9_-]", "-", f"{stem[:40]}-{recipe[:20]}")


def register_tuned(model: Model, name: str, recipe: Recipe, saved_in: Location | None) -> None:
    tags = {key: model.facts.get(key) for key in ("kind", "parent", "parent_version", "synthetic")}
    tags = {key: value for key, value in tags.items() if value is not None}
    try:
        run = TrackedRun.start(name, flatten(recipe.portable() | {"folds": recipe.folds.model_dump()}), tags)
        run.log(model.facts["cross_validation"])
        _log.info("Registered %s, version %d.", name, run.register(model, name, tags))
        run.finish()
    except TrackingError as error:
        kept = f"is saved in {saved_in}" if saved_in else "is the result's `model`"
        _log.warning("The model %s, but could not be registered. %s", kept, error)
