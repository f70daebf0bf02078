"""Methods of prediction, as `cross_validate` takes them, and the linear baselines.

To score a new one, make a `Method` whose `prepare` returns anything with `fit(train, labels)`, and add it to the list.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from parcelle.core.parallel import cores, threaded_map
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection
from parcelle.heads.feature_sets import FeatureSet, pearson_features, tangent_features
from parcelle.heads.method import Fit, Learner
from parcelle.heads.probe import Probe
from parcelle.study.study import Study

Role = Literal[
    "model",
    "network",
    "own",
    "embeddings",
    "tangent_prior",
    "tangent",
    "tangent_reference",
    "pearson",
    "local",
    "untrained",
    "confounds",
    "chance",
    "model_and_confounds",
]
"""A method's part in a comparison, in the order of a report's table.

A `model` is tangent ridge and a `network` together. `own` and `embeddings` are the user's estimators and tables.
"""

BASELINES: dict[Role, str] = {
    "tangent_prior": "tangent ridge with the same heads",
    "tangent": "tangent ridge",
    "tangent_reference": "tangent ridge, model's reference",
    "pearson": "Pearson ridge",
    "local": "encoder, local labels alone",
    "untrained": "untrained encoder",
    "confounds": "confounds alone",
    "chance": "chance",
}
"""The roles under `baselines` in metrics.json, with their names."""
LINEAR_MODEL = "linear model"
"""The model's name if the user gave none. It is tangent ridge."""

Value = TypeVar("Value")


@dataclass(frozen=True)
class Method:
    """A way to predict a study's label. Two are the same method if their name, role and model are."""

    name: str
    role: Role
    prepare: Callable[["Training"], Learner] | None = field(default=None, compare=False, repr=False)
    """Does the part of a fold's work that needs no labels. It is None once the method has been scored."""
    model: str | None = None
    """The name of the model that this method is, or is a part or a control of."""
    trains: bool = field(default=False, compare=False, repr=False)
    """Whether a fold trains a network, and so wants a GPU, or all the cores."""
    scores: Literal["likelihoods", "probabilities", "ranks"] = field(
        default="likelihoods", compare=False, repr=False
    )
    """What its scores of classes are the logarithms of. Ours are likelihoods, which the classes' shares turn into
    probabilities. An estimator may give probabilities itself, or only a decision function, which ranks."""

    @classmethod
    def baseline(cls, role: Role, prepare: Callable[["Training"], Learner] | None = None) -> "Method":
        return cls(BASELINES[role], role, prepare)

    @classmethod
    def of_model(cls, name: str) -> "Method":
        return cls(name, "model", model=name)

    @property
    def place(self) -> int:
        """Its role's place in a report's table."""
        return get_args(Role).index(self.role)


Which = Method | Role
"""A method, or the first one that has a role."""


class ByMethod(Mapping[Method, Value]):
    """A value for each method. A role stands for the first method that has it, as in `predictions["tangent"]`."""

    def __init__(self, values: Mapping[Method, Value]) -> None:
        self._values = dict(values)

    def method(self, which: Which) -> Method:
        for method in self._values:
            if which == method or which == method.role:
                return method
        raise KeyError(which)

    def __getitem__(self, which: Which) -> Value:
        return self._values[self.method(which)]

    def __iter__(self) -> Iterator[Method]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class Training:
    """A set of training units. Methods that build on each other share their work through it."""

    def __init__(self, units: np.ndarray, reference: np.ndarray | None = None, saved: bool = False) -> None:
        """The tangent space lies at the mean scan of the `reference` units, which are some or all of `units`.

        A fit that will be `saved` needs weights. A fold needs only scores, which are cheaper.
        """
        self.units, self.saved = units, saved
        self.reference = units if reference is None else reference
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def learner(self, method: Method) -> Learner:
        prepare = method.prepare
        assert prepare is not None
        return self.once(method, lambda: _LastFit(prepare(self)))


class _LastFit:
    """Remembers a learner's last fit, which several methods may need: tangent ridge is also part of a model."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._last: tuple[np.ndarray, np.ndarray, Fit] | None = None

    def fit(self, train: np.ndarray, labels: np.ndarray) -> Fit:
        last = self._last
        if not (last and np.array_equal(train, last[0]) and np.array_equal(labels, last[1])):
            last = self._last = train, labels, self._learner.fit(train, labels)
        return last[2]


class TangentRidge:
    """Ridge on tangent features. They are most of a fold's work, so those of the last reference are kept."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._last: tuple[np.ndarray, dict[str, FeatureSet]] | None = None

    @property
    def method(self) -> Method:
        return Method.baseline("tangent", lambda training: Probe(self._study, self.features(training)))

    def features(self, training: Training) -> dict[str, FeatureSet]:
        """On each atlas, every unit's tangent features at the mean scan of the training's reference."""
        if not self._last or not np.array_equal(self._last[0], training.reference):
            self._last = None  # Free the old features before the new ones are made.
            atlases = self._by_atlas
            # One block is too little to share out well, so then the atlases are.
            small = len(atlases) >= cores() and all(
                len(list(each.blocks())) == 1 for each in atlases.values()
            )
            found = (threaded_map if small else map)(
                partial(_at_mean_of, training.reference), atlases.values()
            )
            self._last = training.reference, dict(zip(atlases, found, strict=True))
        return self._last[1] if training.saved else slim(self._last[1])

    @cached_property
    def _by_atlas(self) -> dict[str, Selection]:
        return {name: self._study.scans.on(name) for name in self._study.scans.atlases}


def _at_mean_of(units: np.ndarray, scans: Selection) -> FeatureSet:
    (atlas,) = scans.atlases.values()
    return tangent_features(scans, atlas, mean_connectome(scans[scans.scans["_unit"].isin(units)]))


def slim(feature_sets: Mapping[str, FeatureSet]) -> dict[str, FeatureSet]:
    return {atlas: features.slim() for atlas, features in feature_sets.items()}


def ridge_on(study: Study, name: str, role: Role, feature_sets: Mapping[str, FeatureSet]) -> Method:
    """Ridge on features that depend on no training set."""
    features = slim(feature_sets)
    return Method(name, role, lambda _: Probe(study, features))


def pearson_ridge(study: Study) -> Method:
    features = {atlas: pearson_features(study.scans.on(atlas)).slim() for atlas in study.scans.atlases}
    return ridge_on(study, BASELINES["pearson"], "pearson", features)


def table_ridges(study: Study, tables: Mapping[str, FeatureSet]) -> list[Method]:
    """A ridge on each of the recipe's tables of embeddings."""
    return [ridge_on(study, table_title(name), "embeddings", {name: each}) for name, each in tables.items()]


def table_title(name: str) -> str:
    return f"{name} (embeddings)"
