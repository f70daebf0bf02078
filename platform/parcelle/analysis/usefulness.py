"""Train a classifier on generated scans, and test it on real people whom the generator never saw."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from parcelle.analysis.conditioning import FEWEST_PEOPLE, Condition
from parcelle.analysis.profiles import LeftOut
from parcelle.analysis.scores import by_person
from parcelle.connectome.correlation import MeanConnectome, pack
from parcelle.connectome.matrix_functions import TangentSpace
from parcelle.corpus.selection import Selection
from parcelle.evaluation.methods import Method
from parcelle.evaluation.scoreboard import Scoreboard
from parcelle.people.groups import Groups
from parcelle.study.folds import Fold
from parcelle.study.target import Prediction, Target

_MOST_VALUES = 8_000_000
_SCANS = (200, 2000)
"""Each set has at most `_MOST_VALUES` entries of matrices, within these bounds."""

Scans = tuple[np.ndarray, np.ndarray]
"""Packed matrices, and their regions with signal."""


def usefulness(condition: Condition, blocks: Iterable[tuple[np.ndarray, ...]], seed: int) -> dict[str, float]:
    """The AUC of tangent ridge that is trained on the `generated` blocks, and on the `real` training scans."""
    model, classes, labelled = condition.generator.model, pd.Index(condition.classes), condition.labelled
    most, table = int(np.clip(_MOST_VALUES // model.coarse_atlas.regions**2, *_SCANS)), labelled.scans.scans
    strangers = ~table["_group"].isin(table["_group"][labelled.member])

    def some(side: np.ndarray | pd.Series) -> Selection:
        shuffled = table[side & table["_class"].isin(classes)].sample(frac=1, random_state=seed)
        return labelled.scans[table.index.isin(shuffled.groupby("_class").head(most // len(classes)).index)]

    training, test = some(labelled.member), some(strangers)
    sizes = test.scans.groupby("_class")["_group"].nunique().reindex(classes, fill_value=0)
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
    groups = test.scans["_group"].to_numpy().view(Groups)
    board = Scoreboard(target, truth, groups, [Fold(0, 0, everyone[:0], everyone)], predictions)
    return {"people": test.scans["person"].nunique()} | by_person(board, test.scans["person"])


def _predict(training: Scans, labels: np.ndarray, test: Scans) -> np.ndarray:
    """[B, classes]. The penalty is the mean squared norm of a centred training scan."""
    tangent = TangentSpace(MeanConnectome(training[1].shape[1]).add(*training).matrix())
    features = tangent(*training)
    ridge = Ridge(features.var(axis=0).sum()).fit(features, np.eye(labels.max() + 1)[labels])
    return ridge.predict(tangent(*test))
