"""Generated scans of chosen classes, and how useful they are for training a classifier.

By Bayes' rule, a class's latents are the generator's, each kept with the probability that it is of that class. So all
that the labels add to the generator is a logistic regression on the latents.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

from parcelle.analysis.columns import MAX_CLASSES, column_named, phenotype_of
from parcelle.analysis.generator import Generator
from parcelle.analysis.profiles import LeftOut
from parcelle.analysis.scores import by_person, person_weights
from parcelle.connectome.correlation import MeanConnectome, pack, present_pairs, unpack
from parcelle.connectome.matrix_functions import TangentSpace
from parcelle.connectome.residuals import Decoded
from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.selection import Selection
from parcelle.evaluation.methods import Method
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.people.groups import groups_in, with_groups
from parcelle.privacy.membership import LIMIT
from parcelle.privacy.stored_parts import Split
from parcelle.study.folds import Fold
from parcelle.study.phenotypes import plain_value
from parcelle.study.target import Prediction, Target

FEWEST_PEOPLE = 5
_MOST_DRAWS = 100
"""For each scan that is wanted."""
_RESERVED = ("scan", "subject", "acquisition", "atlas", "cohort", "person")

Block = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Latents, matrices, and each one's class."""
_MOST_VALUES = 8_000_000
_SCANS = (200, 2000)
"""Each set has at most `_MOST_VALUES` entries of matrices, within these bounds."""

Scans = tuple[np.ndarray, np.ndarray]
"""Packed matrices, and their regions with signal."""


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
        labels, scans = _classes_of(scans.scans, column), with_groups(scans)
        least = max(people_to_hide_among(len(generator.centre)) * anonymous, FEWEST_PEOPLE)
        sizes = scans.scans["_related"][member].groupby(labels).nunique()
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
    known = {plain_value(name): name for name in sizes.index}
    if unknown := [name for name in classes if plain_value(name) not in known]:
        raise ParcelleError(
            f"--classes: no training scan has {column} {unknown[0]}.", suggest(unknown[0], known.values())
        )
    chosen = tuple(dict.fromkeys(known[plain_value(name)] for name in classes or known))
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


def usefulness(condition: Condition, blocks: Iterable[tuple[np.ndarray, ...]], seed: int) -> dict[str, float]:
    """The AUC of tangent ridge that is trained on the `generated` blocks, and on the `real` training scans."""
    model, classes, labelled = condition.generator.model, pd.Index(condition.classes), condition.labelled
    most, table = int(np.clip(_MOST_VALUES // model.coarse_atlas.regions**2, *_SCANS)), labelled.scans.scans
    strangers = ~table["_group"].isin(table["_group"][labelled.member])

    def some(side: np.ndarray | pd.Series) -> Selection:
        shuffled = table[side & table["_class"].isin(classes)].sample(frac=1, random_state=seed)
        return labelled.scans[table.index.isin(shuffled.groupby("_class").head(most // len(classes)).index)]

    training, test = some(labelled.member), some(strangers)
    sizes = test.scans.groupby("_class")["_related"].nunique().reindex(classes, fill_value=0)
    if len(classes) < 2 or sizes.min() < FEWEST_PEOPLE:
        raise LeftOut(
            f"It needs two or more classes, each with {FEWEST_PEOPLE} unrelated people who were held out."
        )
    triangles, labels = list[np.ndarray](), list[str]()
    for _, matrices, names in blocks:
        triangles.extend(pack(matrices).astype(np.float32))
        labels.extend(names)
        if len(labels) >= most:
            break
    if set(labels) != set(classes):
        raise LeftOut("It needs generated scans of every class.")

    def read(scans: Selection) -> Scans:
        packed, present = map(np.concatenate, zip(*model.preprocessor.coarse(scans), strict=True))
        return packed, present

    tested, generated = (
        read(test),
        (np.array(triangles), np.ones((len(labels), model.coarse_atlas.regions), np.bool_)),
    )
    scores = {
        "generated": _predict(generated, classes.get_indexer(labels), tested),
        "real": _predict(read(training), classes.get_indexer(training.scans["_class"]), tested),
    }
    truth = classes.get_indexer(test.scans["_class"])
    target, everyone = Target(condition.column, tuple(classes)), np.arange(len(truth))
    predictions = {
        Method(name, "own"): [Prediction(each, target.prior(truth))] for name, each in scores.items()
    }
    groups = groups_in(test.scans)
    board = Scoreboard(target, truth, groups, [Fold(0, 0, everyone[:0], everyone)], predictions)
    return {"people": test.scans["person"].nunique()} | by_person(board, test.scans["person"])


def _predict(training: Scans, labels: np.ndarray, test: Scans) -> np.ndarray:
    """[B, classes]. The penalty is the mean squared norm of a centred training scan."""
    tangent = TangentSpace(MeanConnectome(training[1].shape[1]).add(*training).matrix())
    features = tangent(*training)
    ridge = Ridge(features.var(axis=0).sum()).fit(features, np.eye(labels.max() + 1)[labels])
    return ridge.predict(tangent(*test))
