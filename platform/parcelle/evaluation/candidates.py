"""The models that a study tests, and whether each can be tested fairly on its people.

A model may have seen their unlabelled scans, which is counted and reported. To have seen their labels is an error.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from parcelle.core.errors import ParcelleError, concerning
from parcelle.corpus.selection import Selection
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config
from parcelle.study.recipe import Recipe
from parcelle.study.study import Study
from parcelle.study.target import Target

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Overlap:
    people: int | None
    """Those whose unlabelled scans the model has seen. None is unknown."""
    by_fingerprint: bool
    """Whether people were also sought under other IDs."""
    labels_checked: bool
    """Whether it is known that the model has seen none of their labels."""
    other_labels_in_weights: dict[str, int]
    """For each other label that shaped the shared weights, how many of these people's it was."""
    other_labels_in_heads: dict[str, int]
    """The same for each head. Such a head would hand its labels on, so it is not used."""


@dataclass(frozen=True)
class Candidate:
    """A model that has been checked against a study's people."""

    name: str
    model: Model
    overlap: Overlap


def check_overlap(model: Model, name: str, scans: Selection, target: Target) -> Overlap:
    """Count the people of `scans` who were in pretraining, and refuse if it has seen any one's `target`."""
    met = model.recognition(scans)
    if labelled := met.labelled(model.labels_like(target)):
        subjects = sorted(scans.scans["subject"][scans.scans["person"].isin(labelled)].unique())
        cure = f'data.where="subject not in {subjects}"' if len(subjects) <= 30 else "data.where"
        raise ParcelleError(
            f"{name} was trained on, or chosen by, the labels of {len(labelled)} of these people (such as "
            f"{subjects[0]}), under the same or other IDs, so its score would be too good.",
            f"Use a model that has not seen their labels, or leave them out with {cure}.",
        )
    shaping = [each for each in model.record.labels if each.in_weights]
    in_weights = {each.label["name"]: len(met.labelled([each])) for each in shaping if each.label}
    in_heads = {key: len(met.labelled(model.labels_like(head.target))) for key, head in model.heads.items()}
    people, whole = met.scanned()
    return Overlap(
        None if people is None else len(people),
        whole,
        model.record.labels_known,
        *({key: count for key, count in counts.items() if count} for counts in (in_weights, in_heads)),
    )


def starting_points(models: Mapping[str, Model], recipe: Recipe) -> dict[str, Model]:
    """The models to fit. With `mode=scratch` they are blank, with the given models' architectures or the recipe's."""
    if recipe.mode == "scratch":
        configs = {name: each.config for name, each in models.items()}
        configs = configs or {recipe.architecture: load_config(recipe.architecture)}
        return {f"{name} from scratch": Model(Backbone.blank(config)) for name, config in configs.items()}
    if not models:
        raise ParcelleError(
            f"mode={recipe.mode} needs a pretrained model.",
            "Give --model (see `parcelle models list`), or ask for random weights with mode=scratch.",
        )
    return dict(models)


def read_by_all(models: Mapping[str, Model], scans: Selection) -> set[str]:
    """The atlases that every model embeds with no fitting."""
    return set.intersection(*(set(each.backbone.covering(scans.atlases).atlases) for each in models.values()))


def check_candidate(name: str, model: Model, study: Study) -> Candidate:
    """Refuse a model that cannot be tested on the study's people, and drop its heads that have seen their labels."""
    with concerning(name):
        model.backbone.check_for_training(study.scans)
    backbone = model.backbone.covering(study.scans.atlases)
    if (
        unseen := [atlas for atlas in study.scans.atlases if atlas not in backbone.atlases]
    ) and backbone.atlases:
        _log.info(
            "%s has never seen %s: each fold fits layers for it, without labels.", name, ", ".join(unseen)
        )
    if backbone.placed and (
        apart := [atlas for atlas in study.scans.atlases if atlas not in backbone.placed]
    ):
        _log.info(
            "Nothing transfers to %s from other atlases: its geometry is unknown, or does not fit its scans.",
            ", ".join(apart),
        )
    overlap = check_overlap(model, name, study.scans, study.target)
    heads = {key: head for key, head in model.heads.items() if key not in overlap.other_labels_in_heads}
    for key, head in heads.items() if study.recipe.prior else ():
        if not any(head.on(atlas, backbone) for atlas in study.scans.atlases):
            _log.warning("The head %s of %s is for other atlases, so it is not carried over.", key, name)
        elif head.target.same_as(study.target):
            _log.info("%s has a head for this label, %s, and the fit starts from it.", name, key)
    return Candidate(name, replace(model, heads=heads), overlap)
