"""Generated scans of chosen classes.

By Bayes' rule, a class's latents are the generator's, each kept with the probability that it is of that class. So all
that the labels add to the generator is a logistic regression on the latents.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from parcelle.analysis.columns import MAX_CLASSES, column_named, phenotype_of
from parcelle.analysis.generator import Generator
from parcelle.analysis.profiles import LeftOut
from parcelle.analysis.scores import person_weights
from parcelle.connectome.correlation import present_pairs, unpack
from parcelle.connectome.residuals import Decoded
from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.selection import Selection
from parcelle.people.groups import groups
from parcelle.privacy.membership import LIMIT
from parcelle.privacy.stored_parts import Split
from parcelle.study.phenotypes import plain

FEWEST_PEOPLE = 5
_MOST_DRAWS = 100
"""For each scan that is wanted."""
_RESERVED = ("scan", "subject", "acquisition", "atlas", "cohort", "person")

Block = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Latents, matrices, and each one's class."""


def people_to_hide_among(latents: int) -> int:
    """The smallest class whose mean latent can pass the membership test against a perfect reference.

    Each of n people moves the mean of k whitened latents enough for an AUC of Φ(√(k / 2n)).
    """
    return math.ceil(latents / 2 / NormalDist().inv_cdf(LIMIT) ** 2)


@dataclass(frozen=True)
class Condition:
    generator: Generator
    column: str
    classes: tuple[str, ...]
    labelled: Split
    """The run's scans in classes that are large enough, with each one's `_class` and `_group`."""
    classifier: LogisticRegression
    details: dict[str, np.ndarray] | None
    """Each class's mean residual, if that is asked for."""

    @classmethod
    def fit(
        cls,
        generator: Generator,
        split: Split,
        column: str,
        classes: Sequence[str],
        anonymous: bool,
        detail: bool,
    ) -> Self:
        """From the model's training people. No class that is too small takes any part."""
        on_atlas = (split.scans.scans["atlas"] == generator.model.atlas).to_numpy()
        scans, member = split.scans[on_atlas], split.member[on_atlas]
        column = column_named(scans.scans, "condition", column)
        labels, scans = _classes_of(scans.scans, column), scans.assign(_group=groups(scans))
        least = max(people_to_hide_among(len(generator.centre)) * anonymous, FEWEST_PEOPLE)
        sizes = scans.scans["_group"][member].groupby(labels).nunique()
        chosen = _chosen(column, sizes, classes, least)
        kept = labels.isin(sizes.index[sizes >= least]).to_numpy()
        labelled = Split(scans.assign(_class=labels)[kept], member[kept])
        training = labelled.scans[labelled.member]
        latents = np.concatenate([block.latents for block in generator.model.encode(training)])
        classifier = LogisticRegression(max_iter=2000).fit(
            generator.normalise(latents),
            training.scans["_class"].to_numpy(str),
            person_weights(training.scans["person"] + "/" + training.scans["_class"]),
        )
        details = {
            name: _mean_residual(generator, training[training.scans["_class"] == name])
            for name in chosen
            if detail
        }
        return cls(generator, column, chosen, labelled, classifier, details or None)

    def sample(self, count: int, seed: int) -> Iterator[Block]:
        """`count` scans, shared evenly among the classes."""
        random, drawn = np.random.default_rng(seed), 0
        wanted = {name: len(range(at, count, len(self.classes))) for at, name in enumerate(self.classes)}
        while any(wanted.values()):
            if drawn > _MOST_DRAWS * max(count, 10):
                raise ParcelleError(
                    "The generator gives too few scans like those of class "
                    f"{max(wanted, key=wanted.__getitem__)}.",
                    "Leave it out of --classes, or pretrain with more people of that class.",
                )
            normalised = self.generator.draw(min(self.generator.block_size, 4 * max(count, 10)), random)
            chances = self.classifier.predict_proba(normalised).cumsum(axis=1)[:, :-1]
            labels = self.classifier.classes_[(random.random((len(chances), 1)) > chances).sum(axis=1)]
            kept = np.zeros(len(labels), bool)
            for name in self.classes:
                rows = np.flatnonzero(labels == name)[: wanted[name]]
                kept[rows], wanted[name] = True, wanted[name] - len(rows)
            drawn += len(labels)
            if kept.any():
                shifts = np.array([self.details[name] for name in labels[kept]]) if self.details else 0.0
                yield *self.generator.scans_at(normalised[kept], random, shifts), labels[kept]


def _classes_of(scans: pd.DataFrame, column: str) -> pd.Series:
    if column in _RESERVED:
        raise ParcelleError(
            f"--condition: generated scans have a {column} of their own.", "Name a phenotype."
        )
    try:
        labels = phenotype_of(scans, column)
    except LeftOut as reason:
        raise ParcelleError(f"--condition: {reason}") from None
    if pd.api.types.is_numeric_dtype(labels) or labels.nunique() > MAX_CLASSES:
        raise ParcelleError(
            f"--condition takes a column of up to {MAX_CLASSES} classes, but {column} has {labels.nunique()} "
            f"different {'numbers' if pd.api.types.is_numeric_dtype(labels) else 'values'}.",
            "Ingest a column of named groups, such as young and old.",
        )
    return labels


def _chosen(column: str, sizes: pd.Series, classes: Sequence[str], least: int) -> tuple[str, ...]:
    """`sizes` has each class's number of unrelated training people."""
    known = {plain(name): name for name in sizes.index}
    if unknown := [name for name in classes if plain(name) not in known]:
        raise ParcelleError(
            f"--classes: no training scan has {column} {unknown[0]}.", suggest(unknown[0], known.values())
        )
    chosen = tuple(dict.fromkeys(known[plain(name)] for name in classes or known))
    enough, small = list(sizes.index[sizes >= least]), [name for name in chosen if sizes[name] < least]
    if small or len(enough) < 2:
        listed = (
            ", ".join(f"{name} has {sizes[name]}" for name in (small or sizes.index)[:5]) or "none has any"
        )
        cures = [f"choose among {', '.join(enough)} with --classes"] * (len(enough) > 1)
        cures += ["add --as-patient-data"] * (least > FEWEST_PEOPLE)
        cure = ", or ".join([*cures, "train on more people"])
        raise ParcelleError(
            f"--condition: a small class would give its people away. Each class of {column} needs {least} unrelated "
            f"training people, and there must be two, but {listed}. You can {cure}."
        )
    return chosen


def _mean_residual(generator: Generator, scans: Selection) -> np.ndarray:
    total = np.zeros(1)
    for block in generator.model.encode(scans):
        decoded = Decoded(generator.normalise(block.latents), generator.model.decode(block.latents))
        real = unpack(np.where(present_pairs(block.present), block.triangles, np.nan))
        total = total + generator.residuals.unexplained(
            np.where(np.isnan(real), decoded.matrices, real), decoded
        ).sum(axis=0)
    return total / len(scans)
