"""A model's methods: the whole model, its network alone, and the controls that show where its score comes from."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from parcelle.evaluation.methods import BASELINES, Method, Role, TangentRidge, Training, slim
from parcelle.heads.adaptation import adapted
from parcelle.heads.blend import Blend
from parcelle.heads.building import build_head
from parcelle.heads.feature_sets import FeatureSet, Prior, embedding_features, tangent_features
from parcelle.heads.head import Head
from parcelle.heads.method import Learner
from parcelle.heads.priors import Priors
from parcelle.heads.probe import Probe
from parcelle.heads.tuning import Tuning
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.study.study import Study


@dataclass(frozen=True)
class _Embedded:
    """A backbone, and the study's embeddings on each atlas by it and by its untrained twin."""

    backbone: Backbone
    pretrained: dict[str, FeatureSet]
    """Empty if the network trains, since its embeddings then change."""
    untrained: dict[str, FeatureSet]


class ModelMethods:
    """One model on one study. The features that depend on no training set are computed once, here."""

    def __init__(self, study: Study, name: str, model: Model, tangent: TangentRidge, controls: bool) -> None:
        """The model's heads serve as priors, so it must hold none that has seen the study's people."""
        self._study, self._name, self._tangent, self._controls = study, name, tangent, controls
        scans, backbone = study.scans, model.backbone.covering(study.scans.atlases)
        known = [atlas for atlas in scans.atlases if atlas in backbone.preprocessors]
        self._unseen = [atlas for atlas in scans.atlases if atlas not in known]
        self._known = self._embed(backbone, known)
        self._priors = priors = Priors.of(backbone, model.heads.values(), study)
        self._linear_priors: dict[str, Prior | None] = {}
        self._carried_tangent: dict[str, FeatureSet] = {}
        if priors:
            embeddings = self._known.pretrained
            for atlas in known:
                prior, features = priors.for_linear(scans.on(atlas), embeddings.get(atlas))
                self._linear_priors[atlas] = prior
                self._carried_tangent |= {atlas: features} if features else {}
            embeddings |= {atlas: priors.for_network(atlas, each) for atlas, each in embeddings.items()}

    def methods(self, named: bool = False) -> list[Method]:
        """The model first, then its network and any controls. Among several models, a network must be `named`."""
        small, recipe = self._slim(), self._study.recipe
        methods = [small._model]
        if recipe.linear_start:
            name = f"{self._name}, encoder alone" if named else "encoder alone"
            methods.append(self._method(name, "network", small._network))
        if self._controls and self._priors and recipe.mode == "probe":
            methods.append(self._method(BASELINES["local"], "local", small._without_heads))
        if self._controls:
            methods.append(self._method(BASELINES["untrained"], "untrained", small._untrained))
        return methods

    def linear_baselines(self) -> list[Method]:
        """Tangent ridge with what the model knows of other cohorts: their heads, and their mean scan."""
        study, scans, tangent = self._study, self._study.scans, self._tangent
        methods = [self._slim()._linear] if any(self._linear_priors.values()) else []
        at_model_mean = {
            name: tangent_features(scans.on(name), known.atlas, known.mean).slim()
            for name, known in self._known.backbone.preprocessors.items()
            if name in scans.atlases and known.mean is not None
        }

        def prepare(training: Training) -> Learner:
            return Probe(study, tangent.features(training) | at_model_mean)

        return methods + [Method.baseline("tangent_reference", prepare)] * bool(at_model_mean)

    def refit(self, everyone: Training) -> tuple[Backbone, Head]:
        """The model and its tangent ridge, fitted on all the study's units."""

        def fit_both() -> tuple[Backbone, Head]:
            fit, linear = (
                everyone.learner(each).fit(everyone.units, self._study.labels)
                for each in (self._model, self._linear)
            )
            assert fit.backbone is not None
            return fit.backbone, build_head(self._study, fit, linear)

        return (
            self._study.scans.executor.on_gpu("The last fit", fit_both) if self._model.trains else fit_both()
        )

    def embeddings(self, refitted: Backbone) -> dict[str, FeatureSet]:
        """The study's embeddings by the refitted backbone. A probe leaves them as they were."""
        scans, unchanged = self._study.scans, self._known.pretrained
        return {
            atlas: unchanged.get(atlas) or embedding_features(scans.on(atlas), [refitted])[0].slim()
            for atlas in scans.atlases
        }

    def _method(self, name: str, role: Role, prepare: Callable[[Training], Learner]) -> Method:
        trains = self._study.recipe.mode != "probe" or bool(self._unseen)
        return Method(name, role, prepare, self._name, trains)

    @property
    def _model(self) -> Method:
        def prepare(training: Training) -> Learner:
            network = self._network(training)
            if not self._study.recipe.linear_start:
                return network
            inherited = self._priors.mix if self._priors else None
            return Blend(self._study, training.learner(self._linear), network, inherited)

        return self._method(self._name, "model", prepare)

    @property
    def _linear(self) -> Method:
        """Where the model starts: tangent ridge, with any heads that it carries."""

        def prepare(training: Training) -> Learner:
            features, priors = self._tangent.features(training) | self._carried_tangent, self._linear_priors
            return Probe(
                self._study, {name: replace(each, prior=priors.get(name)) for name, each in features.items()}
            )

        if not self._priors:
            return self._tangent.method
        return Method(BASELINES["tangent_prior"], "tangent_prior", prepare, self._name)

    def _network(self, training: Training) -> Learner:
        """The network by itself. The model and the method `network` share this one learner, so it trains once."""

        def prepare(training: Training) -> Learner:
            embedded = self._adapted(training)
            if self._study.recipe.mode == "probe":
                return Probe(self._study, embedded.pretrained, embedded.backbone)
            return Tuning(self._study, embedded.backbone, self._priors)

        return training.learner(self._method("encoder", "network", prepare))

    def _without_heads(self, training: Training) -> Learner:
        embeddings = self._adapted(training).pretrained
        return Probe(self._study, {atlas: replace(each, prior=None) for atlas, each in embeddings.items()})

    def _untrained(self, training: Training) -> Learner:
        return Probe(self._study, self._adapted(training).untrained)

    def _adapted(self, training: Training) -> _Embedded:
        """With layers for the atlases that the model has never seen, fitted on the training scans without labels."""

        def adapt() -> _Embedded:
            known = self._known
            new = self._embed(adapted(known.backbone, self._study, training.units), self._unseen)
            return _Embedded(new.backbone, known.pretrained | new.pretrained, known.untrained | new.untrained)

        return training.once(("adapted", self._name), adapt)

    def _embed(self, backbone: Backbone, atlases: Sequence[str]) -> _Embedded:
        frozen = self._study.recipe.mode == "probe"
        encoders = [backbone] * frozen + ([backbone.twin()] if self._controls and atlases else [])
        found = {
            atlas: embedding_features(self._study.scans.on(atlas), encoders) for atlas in atlases if encoders
        }
        return _Embedded(
            backbone,
            {atlas: each[0] for atlas, each in found.items() if frozen},
            {atlas: each[-1].slim() for atlas, each in found.items() if self._controls},
        )

    def _slim(self) -> "ModelMethods":
        """A copy that is small enough to send to workers. Its fits have scores, and no weights."""
        small = copy.copy(self)
        small._known = replace(self._known, pretrained=slim(self._known.pretrained))
        small._carried_tangent = slim(self._carried_tangent)
        return small
