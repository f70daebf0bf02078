"""The models and their baselines, ready to be fitted on any training set."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from parcelle.corpus.means import mean_connectome
from parcelle.heads.adaptation import adapted
from parcelle.heads.blend import Blend
from parcelle.heads.feature_sets import (
    FeatureSet,
    Prior,
    embedding_features,
    pearson_features,
    tangent_features,
)
from parcelle.heads.head import AtlasHead, Head, census
from parcelle.heads.method import Method, Mix, Rule
from parcelle.heads.priors import Priors
from parcelle.heads.probe import Probe, confounds_probe
from parcelle.heads.ridge import MOST_EXACT
from parcelle.heads.tuning import Tuning
from parcelle.heads.validity import Validity
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.study.study import Study

BASELINES = {
    "tangent_prior": "tangent ridge with the same heads",
    "tangent": "tangent ridge",
    "tangent_reference": "tangent ridge, model's reference",
    "pearson": "Pearson ridge",
    "local": "network, local labels alone",
    "untrained": "untrained encoder",
    "confounds": "confounds alone",
    "chance": "chance",
}
_MOST_COHORTS = 8

FeatureSets = dict[str, dict[str, FeatureSet]]
"""By method, then by atlas."""


def model_key(place: int) -> str:
    """Methods go by key, since a user's model may be called anything. The first is `model`."""
    return f"model{place + 1}" if place else "model"


def network_key(model: str) -> str:
    """A model's network, without the linear model that it is added to."""
    return f"{model}_network"


def control_key(model: str, control: str) -> str:
    """A model's `untrained` encoder, or its network on `local` labels alone."""
    return control if model == "model" else f"{model}_{control}"


def table_key(name: str) -> str:
    """One of the recipe's tables of embeddings."""
    return f"table:{name}"


class MethodSuite:
    """Features that depend on no training set are computed once, here. Baselines go with the first model."""

    def __init__(
        self,
        study: Study,
        models: Sequence[Model],
        baselines: bool = True,
        tables: Mapping[str, FeatureSet] | None = None,
        all_twins: bool = False,
    ) -> None:
        """A model's heads are used as priors, so it must hold none that has seen the study's people.

        With `all_twins`, every model gets its untrained encoder beside it, and not only the first.
        """
        self._all_twins = all_twins
        self.study, self.baselines, self._tables = study, baselines, tables or {}
        self.backbones: dict[str, Backbone] = {}
        self._priors: dict[str, Priors] = {}
        self._fixed: FeatureSets = {}
        self._linear_priors: dict[str, dict[str, Prior | None]] = {}
        self._tangent: dict[bytes, tuple[dict[str, FeatureSet], dict[str, np.ndarray]]] = {}
        for place, model in enumerate(models):
            self._enter(model_key(place), model)
        if baselines:
            self._fixed["pearson"] = {
                atlas: pearson_features(study.scans.on(atlas)).slim() for atlas in study.scans.atlases
            }
            self._fixed["tangent_reference"] = {
                name: tangent_features(study.scans.on(name), known.atlas, known.mean).slim()
                for name, known in models[0].backbone.preprocessors.items()
                if name in study.scans.atlases and known.mean is not None
            }

    def _enter(self, key: str, model: Model) -> None:
        scans = self.study.scans
        backbone = self.backbones[key] = model.backbone.covering(scans.atlases)
        known = [atlas for atlas in scans.atlases if atlas in backbone.preprocessors]
        self._fixed |= self._embed(key, backbone, known)
        if not (priors := Priors.of(backbone, model.heads.values(), self.study)):
            return
        self._priors[key], self._linear_priors[key], self._fixed[f"{key}_linear"] = priors, {}, {}
        embeddings = self._fixed.get(key, {})
        for atlas in known:
            self._linear_priors[key][atlas], tangent = priors.for_linear(
                scans.on(atlas), embeddings.get(atlas)
            )
            self._fixed[f"{key}_linear"] |= {atlas: tangent} if tangent else {}
        embeddings |= {atlas: priors.for_network(atlas, each) for atlas, each in embeddings.items()}

    @property
    def trains(self) -> bool:
        """Whether a fold trains a network."""
        atlases = self.study.scans.atlases.keys()
        fits_layers = any(atlases - each.atlases.keys() for each in self.backbones.values())
        return self.study.recipe.mode != "probe" or fits_layers

    @property
    def light(self) -> bool:
        """Whether a fold is only exact ridges, of which memory holds many at once."""
        return not self.trains and len(self.study.units) <= MOST_EXACT

    def slim(self) -> "MethodSuite":
        """A copy that is small enough to send to workers, and whose probes give scores but no rules."""
        slim = copy.copy(self)
        slim._fixed = {
            key: {atlas: features.slim() for atlas, features in feature_sets.items()}
            for key, feature_sets in self._fixed.items()
        }
        return slim

    def spaces(self, reference: np.ndarray) -> dict[str, FeatureSet]:
        """Tangent features at the mean of the `reference` units, if any method needs them."""
        found = self.tangent(reference)[0] if self.baselines or self.study.recipe.linear_start else {}
        return {atlas: features.slim() for atlas, features in found.items()}

    def methods(self, train: np.ndarray, tangent: dict[str, FeatureSet] | None = None) -> dict[str, Method]:
        """Every method, with all that it learns without labels fitted on `train`.

        `tangent` are the `spaces` of some of those units. By default, they are those of all.
        """
        study, methods = self.study, dict[str, Method]()
        tangent = self.spaces(train) if tangent is None else tangent
        plain = Probe(study, tangent)
        linear = {key: Probe(study, self._with_priors(key, tangent)) for key in self._priors}
        for key in self.backbones:
            methods |= self._model(key, train, linear.get(key, plain))
        methods |= {table_key(name): Probe(study, {name: each}) for name, each in self._tables.items()}
        if not self.baselines:
            return methods
        if any(self._linear_priors.get("model", {}).values()):
            methods["tangent_prior"] = linear["model"]
        methods["tangent"] = plain
        if self._fixed["tangent_reference"]:
            methods["tangent_reference"] = Probe(study, tangent | self._fixed["tangent_reference"])
        methods["pearson"] = Probe(study, self._fixed["pearson"])
        if len(study.confounds.columns):
            methods["confounds"] = confounds_probe(study, train)
        return methods

    def refit(self, reference_units: np.ndarray | None = None) -> tuple[Backbone, Head]:
        """The first model and tangent ridge, fitted on everyone. By default, the reference is everyone's mean too."""
        study, everyone, priors = self.study, np.arange(len(self.study.units)), self._priors.get("model")
        tangent, references = self.tangent(everyone if reference_units is None else reference_units)
        linear = Probe(study, self._with_priors("model", tangent))
        fit = self._model("model", everyone, linear)["model"].fit(everyone, study.labels)
        rules, atlases = linear.fit(everyone, study.labels).rules, {}
        mix = fit.mix or Mix.network_alone(study.target.outputs)
        for name, atlas in study.scans.atlases.items():
            reference, scans = references[name], study.scans.on(name)
            if priors and (carried := priors.reference(name)) and carried.reference is not None:
                atlas, reference = replace(carried.atlas, name=name), carried.reference
            cohorts = scans.scans["cohort"].value_counts().index[:_MOST_COHORTS]
            means = np.stack(
                [mean_connectome(scans[scans.scans["cohort"] == each], atlas) for each in cohorts]
            )
            atlases[name] = AtlasHead(atlas, means, fit.rules[name], mix, rules[name], reference)
        assert fit.backbone is not None
        placed = [fit.rules[name] for name in atlases if name in fit.backbone.placed]
        known = np.isfinite(fit.scores[:, 0])
        return fit.backbone, Head(
            study.recipe.portable(),
            study.target,
            study.target.prior(study.labels),
            fit.design,
            atlases,
            Rule.mean(placed) if placed else None,
            Validity.of(study.target, study.labels[known], fit.scores[known]),
            **census(study.scans.scans),
        )

    def tangent(self, units: np.ndarray) -> tuple[dict[str, FeatureSet], dict[str, np.ndarray]]:
        """For each atlas, everyone's tangent features at the mean scan of `units`, and that mean. The last is kept."""
        if (key := units.tobytes()) not in self._tangent:
            self._tangent.clear()
            scans, chosen = self.study.scans, self.study.scans_of(units)
            means = {name: mean_connectome(chosen.on(name)) for name in scans.atlases}
            feature_sets = {
                name: tangent_features(scans.on(name), atlas, means[name])
                for name, atlas in scans.atlases.items()
            }
            self._tangent[key] = feature_sets, means
        return self._tangent[key]

    def embeddings(self, refitted: Backbone) -> dict[str, FeatureSet]:
        """The first model's embeddings once it is refitted, which a probe leaves as they were."""
        scans, unchanged = self.study.scans, self._fixed.get("model", {})
        return {
            atlas: unchanged.get(atlas) or embedding_features(scans.on(atlas), [refitted])[0].slim()
            for atlas in scans.atlases
        }

    def _with_priors(self, key: str, tangent: dict[str, FeatureSet]) -> dict[str, FeatureSet]:
        priors, own = self._linear_priors.get(key, {}), tangent | self._fixed.get(f"{key}_linear", {})
        return {atlas: replace(features, prior=priors.get(atlas)) for atlas, features in own.items()}

    def _model(self, key: str, train: np.ndarray, linear: Method) -> dict[str, Method]:
        """One model's method and, for the first, those that show where its score comes from."""
        study, pretrained, priors = self.study, self.backbones[key], self._priors.get(key)
        backbone = adapted(pretrained, study, train)
        unseen = [atlas for atlas in study.scans.atlases if atlas not in pretrained.preprocessors]
        features = {
            name: self._fixed[name] | more for name, more in self._embed(key, backbone, unseen).items()
        }
        methods: dict[str, Method] = {
            name: Probe(study, each, backbone if name == key else None) for name, each in features.items()
        }
        if priors and control_key(key, "untrained") in features and key in features:
            methods[control_key(key, "local")] = Probe(
                study, {name: replace(each, prior=None) for name, each in features[key].items()}
            )
        if study.recipe.mode != "probe":
            methods[key] = Tuning(study, backbone, priors)
        if study.recipe.linear_start:
            methods[key] = Blend(study, linear, methods[key], priors.mix if priors else None)
        return methods

    def _embed(self, key: str, backbone: Backbone, atlases: Sequence[str]) -> FeatureSets:
        twin = self.baselines and (key == "model" or self._all_twins)
        names = [key] * (self.study.recipe.mode == "probe") + [control_key(key, "untrained")] * twin
        feature_sets: FeatureSets = {name: {} for name in names}
        encoders = [backbone if name == key else backbone.twin() for name in names if atlases]
        for atlas in atlases if names else ():
            for name, features in zip(
                names, embedding_features(self.study.scans.on(atlas), encoders), strict=True
            ):
                feature_sets[name][atlas] = features if name == key else features.slim()
        return feature_sets
