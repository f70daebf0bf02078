"""The models that a study tests, and whether each can be tested fairly on its people.

A model may have seen their unlabelled scans, which is counted and reported. To have seen their labels is an error.
"""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.wording import file_name
from parcelle.corpus.selection import Selection
from parcelle.heads.head import Head
from parcelle.model import Model
from parcelle.people.shared_ids import SAY_WHICH
from parcelle.people.training_record import Met
from parcelle.study.recipe import Recipe
from parcelle.study.study import Study
from parcelle.study.target import Target

_MOST_LISTED = 100

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Overlap:
    people: int | None
    """Those whose unlabelled scans the model has seen. None is unknown."""
    by_fingerprint: bool
    """Whether people were also sought under other IDs."""
    labels_checked: bool
    """Whether it is known that the model has seen none of their labels."""
    other_labels_in_heads: dict[str, int]
    """For each head of another label, how many of these people or their relatives it was fitted on. Such a head would
    hand its labels on, so it is not used."""
    subjects_in_heads: Sequence[str] = ()
    """The IDs of the people whom those heads were fitted on."""


@dataclass(frozen=True)
class Candidate:
    """A model that has been checked against a study's people."""

    name: str
    model: Model
    overlap: Overlap


def check_overlap(
    model: Model, name: str, scans: Selection, target: Target | Head, where: str | None = None
) -> Overlap:
    """Count the people of `scans` who were in pretraining, and refuse if a test of `target` would score too well.

    `where` is the filter that chose the scans, which the advice must keep.
    """
    recognition = model.recognition(scans)
    met = recognition.met(model.labels_like(target))
    _refuse_known_people(met, name, scans, where)
    by_head = {key: recognition.met(model.labels_like(head)) for key, head in model.heads.items()}
    in_heads = {key: each.seen | each.doubtful | each.relatives for key, each in by_head.items()}
    people, exact = recognition.scanned()
    return Overlap(
        None if people is None else len(people),
        exact,
        model.record.labels_known and met.checked,
        {key: len(each) for key, each in in_heads.items() if each},
        _subjects(scans, set().union(*in_heads.values())),
    )


def _refuse_known_people(met: Met, name: str, scans: Selection, where: str | None) -> None:
    def described(people: set[str]) -> tuple[str, str]:
        subjects = _subjects(scans, people)
        return f"{len(people)} of these people (such as {subjects[0]})", _without(subjects, where)

    if seen := met.seen - met.doubtful:
        who, leave_out = described(seen)
        raise ParcelleError(
            f"{name} was trained on, or chosen by, the labels of {who}, under the same or other IDs, so its score "
            "would be too good.",
            f"Use a model that has not seen their labels, or leave them out with {leave_out}.",
        )
    if met.doubtful:
        raise ParcelleError(
            f"{name} has seen labels under the same IDs as {described(met.doubtful)[0]}, and their scans and "
            "phenotypes cannot tell whether those are the same people.",
            SAY_WHICH,
        )
    if met.relatives:
        who, leave_out = described(met.relatives)
        raise ParcelleError(
            f"{name} was trained on, or chosen by, the labels of relatives of {who}, going by their family IDs, so "
            "its score would be too good.",
            f"Leave them out with {leave_out}. If these are another study's families, add data.shared_ids=different.",
        )


def _subjects(scans: Selection, people: set[str]) -> list[str]:
    return sorted(scans.scans["subject"][scans.scans["person"].isin(people)].unique())


def _without(subjects: Sequence[str], where: str | None) -> str:
    """The setting that leaves these subjects out, ready for a shell."""
    if len(subjects) > _MOST_LISTED:
        return "data.where"
    rule = f"({where}) and " * bool(where) + f"subject not in {list(subjects)}"
    return "data.where=" + (shlex.quote(rule) if set(rule) & set('"$`\\!') else f'"{rule}"')


def starting_points(models: Mapping[str, Model], recipe: Recipe) -> dict[str, Model]:
    """The networks to fit. With `mode=scratch` they are blank, with the given models' architectures or the recipe's.

    There are none if the model is to be tangent ridge alone.
    """
    if recipe.mode == "scratch":
        from parcelle.models.backbone import Backbone
        from parcelle.models.catalogue import load_config

        configs = {name: each.config for name, each in models.items()}
        configs = configs or {file_name(recipe.architecture): load_config(recipe.architecture)}
        return {f"{name} from scratch": Model(Backbone.blank(config)) for name, config in configs.items()}
    if not models and (recipe.mode == "full" or not recipe.linear_start):
        key = "mode=full" if recipe.mode == "full" else "linear_start=false"
        raise ParcelleError(
            f"{key} needs a pretrained model.",
            "Give --model (see `parcelle models list`), ask for random weights with mode=scratch, or leave out "
            f"{key} to fit the linear model.",
        )
    return dict(models)


def read_by_all(models: Mapping[str, Model], scans: Selection) -> set[str]:
    """The atlases that every model embeds with no fitting."""
    return set(scans.atlases).intersection(
        *(each.backbone.covering(scans.atlases).atlases for each in models.values())
    )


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
    overlap = check_overlap(model, name, study.scans, study.target, study.recipe.data.where)
    if (dropped := list(overlap.other_labels_in_heads)) and study.recipe.prior:
        _log.warning(
            "%s was fitted on the labels of %s of these people, so %s not used: %s. To use %s, leave those people out "
            "with %s.",
            name,
            f"{len(overlap.subjects_in_heads):,}",
            "these heads are" if len(dropped) > 1 else "this head is",
            ", ".join(dropped),
            "them" if len(dropped) > 1 else "it",
            _without(overlap.subjects_in_heads, study.recipe.data.where),
        )
    heads = {key: head for key, head in model.heads.items() if key not in overlap.other_labels_in_heads}
    for key, head in heads.items() if study.recipe.prior else ():
        if not any(head.on(atlas, backbone) for atlas in study.scans.atlases):
            _log.warning("The head %s of %s is for other atlases, so it is not carried over.", key, name)
        elif head.target.may_be(study.target):
            _log.info("%s has a head for this label, %s, and the fit starts from it.", name, key)
    return Candidate(name, replace(model, heads=heads), overlap)
