"""The models and their baselines, ready to be fitted on any training set."""

import copy
from collections.abc import Sequence

import numpy as np

from parcelle.bundle import Bundle
from parcelle.evaluation.adaptation import adapted
from parcelle.evaluation.method import Method
from parcelle.evaluation.probe import Probe, confounds_probe
from parcelle.evaluation.spaces import Space, embedding_spaces, pearson_space, tangent_space
from parcelle.evaluation.study import Study
from parcelle.evaluation.tuning import Tuning
from parcelle.preprocessing.rows import mean_connectome

BASELINES = {
    "tangent": "tangent ridge",
    "tangent_reference": "tangent ridge, model's reference",
    "pearson": "Pearson ridge",
    "untrained": "untrained encoder",
    "confounds": "confounds alone",
}

Spaces = dict[str, dict[str, Space]]
"""By method, then by atlas."""


def model_key(place: int) -> str:
    """Methods go by key, since a user's model may be called anything. The first is `model`."""
    return f"model{place + 1}" if place else "model"


class Contest:
    """Features that depend on no training set are computed once, here. Baselines go with the first model."""

    def __init__(self, study: Study, bundles: Sequence[Bundle], baselines: bool = True) -> None:
        self.study, self.baselines = study, baselines
        self.bundles = {model_key(place): bundle for place, bundle in enumerate(bundles)}
        self._fixed: Spaces = {}
        for key, bundle in self.bundles.items():
            known = [atlas for atlas in study.scans.atlases if atlas in bundle.preprocessors]
            self._fixed |= self._embed(key, bundle, known)
        if baselines:
            self._fixed["pearson"] = {
                atlas: pearson_space(study.scans.on(atlas)).slim() for atlas in study.scans.atlases
            }
            self._fixed["tangent_reference"] = self._at_reference(bundles[0])

    def slim(self) -> "Contest":
        """A copy that is small enough to send to workers, and whose probes give scores but no rules."""
        slim = copy.copy(self)
        slim._fixed = {
            key: {atlas: space.slim() for atlas, space in spaces.items()}
            for key, spaces in self._fixed.items()
        }
        return slim

    def methods(self, train: np.ndarray) -> dict[str, Method]:
        """Every method, with all that it learns without labels fitted on `train`."""
        methods: dict[str, Method] = {}
        for key in self.bundles:
            methods |= self.model(key, train)
        if not self.baselines:
            return methods
        study, tangent = self.study, self.tangent(train)[0]
        methods["tangent"] = Probe(study, tangent)
        if self._fixed["tangent_reference"]:
            methods["tangent_reference"] = Probe(study, tangent | self._fixed["tangent_reference"])
        methods["pearson"] = Probe(study, self._fixed["pearson"])
        if len(study.confounds.columns):
            methods["confounds"] = confounds_probe(study, train)
        return methods

    def model(self, key: str, train: np.ndarray) -> dict[str, Method]:
        """One model's method and, if it has one, that of its untrained twin."""
        study, pretrained = self.study, self.bundles[key]
        bundle = adapted(pretrained, study, train)
        unseen = [atlas for atlas in study.scans.atlases if atlas not in pretrained.preprocessors]
        methods: dict[str, Method] = {
            name: Probe(study, self._fixed[name] | spaces, bundle if name == key else None)
            for name, spaces in self._embed(key, bundle, unseen).items()
        }
        return methods if study.recipe.mode == "probe" else methods | {key: Tuning(study, bundle)}

    def tangent(self, train: np.ndarray) -> tuple[dict[str, Space], dict[str, np.ndarray]]:
        """For each atlas, tangent features at the mean of the training scans, and that mean."""
        scans, training = self.study.scans, self.study.scans_of(train)
        means = {name: mean_connectome(training.on(name)) for name in scans.atlases}
        spaces = {
            name: tangent_space(scans.on(name), atlas, means[name]) for name, atlas in scans.atlases.items()
        }
        return spaces, means

    def embeddings(self, refitted: Bundle) -> dict[str, Space]:
        """The first model's embeddings once it is refitted, which a probe leaves as they were."""
        scans, unchanged = self.study.scans, self._fixed.get("model", {})
        return {
            atlas: unchanged.get(atlas) or embedding_spaces(scans.on(atlas), [refitted])[0].slim()
            for atlas in scans.atlases
        }

    def _embed(self, key: str, bundle: Bundle, atlases: Sequence[str]) -> Spaces:
        twin = self.baselines and key == "model"
        spaces: Spaces = {
            name: {} for name in [key] * (self.study.recipe.mode == "probe") + ["untrained"] * twin
        }
        if not spaces or not atlases:
            return spaces
        encoders = [
            bundle if name == key else Bundle.untrained(bundle.config, bundle.preprocessors)
            for name in spaces
        ]
        for atlas in atlases:
            for name, space in zip(
                spaces, embedding_spaces(self.study.scans.on(atlas), encoders), strict=True
            ):
                spaces[name][atlas] = space if name == "model" else space.slim()
        return spaces

    def _at_reference(self, bundle: Bundle) -> dict[str, Space]:
        """Tangent features at the mean that the model brings from pretraining, where it has one."""
        spaces = {}
        for name in self.study.scans.atlases:
            if known := bundle.preprocessors.get(name):
                mean = known.arrays.get("mean")
                if mean is not None and mean.shape == (known.atlas.regions,) * 2:
                    spaces[name] = tangent_space(self.study.scans.on(name), known.atlas, mean).slim()
        return spaces
