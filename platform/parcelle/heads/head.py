"""A head turns a scan into scores for one label. This is what a model stores of it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.heads.calibration import Mix, Validity
from parcelle.heads.linear_score import DESIGN, EMBEDDING, TANGENT, LinearScore
from parcelle.study.confounds import Design
from parcelle.study.target import Target

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class AtlasHead:
    """A head on one atlas: the network's score of embeddings, mixed with tangent ridge if it has one."""

    atlas: Atlas
    means: np.ndarray
    """[cohorts, N, N]: the mean Pearson matrices of the cohorts that it is calibrated for. There may be none."""
    network: LinearScore
    mix: Mix
    linear: LinearScore | None = None
    reference: np.ndarray | None = None
    """The mean Pearson matrix at which the tangent space of `linear` lies."""

    @property
    def rule(self) -> LinearScore:
        """The model's score."""
        return self.mix(self.linear or self.network * 0, self.network)


@dataclass(frozen=True)
class Head:
    recipe: Mapping[str, Any]
    target: Target
    shares: np.ndarray | None
    """Each class's share of the training labels. The positive one's is the threshold on `probability`."""
    design: Design
    atlases: Mapping[str, AtlasHead]
    shared: LinearScore | None
    """The score for any other atlas with geometry. It can rank scans there, but its offset is unknown."""
    validity: Validity
    cohorts: Mapping[str, int]
    """For each cohort, the number of people whose labels it has seen."""
    fewest_volumes: float | None = None
    """The length of its shortest training scan."""

    @property
    def threshold(self) -> float | None:
        return float(self.shares[1]) if self.shares is not None and self.target.binary else None

    def on(self, name: str, backbone: "Backbone") -> AtlasHead | None:
        """The head for one of the backbone's atlases, if it can score scans on that."""
        if name in self.atlases or name not in backbone.placed:
            return self.atlases.get(name)
        atlas = backbone.atlases[name]
        for own in self.atlases.values():
            if own.atlas.name in backbone.placed and own.atlas.geometry == atlas.geometry:
                return own
        if self.shared is None:
            return None
        uncalibrated = np.empty((0, atlas.regions, atlas.regions))
        return AtlasHead(atlas, uncalibrated, self.shared, Mix.network_alone(self.target.outputs))

    def summary(self) -> dict[str, Any]:
        return {
            "label": self.target.name,
            "classes": list(self.target.classes) or None,
            "people": sum(self.cohorts.values()),
            "cohorts": dict(self.cohorts),
            "calibrated_atlases": list(self.atlases),
            "ranks_on_any_atlas": self.shared is not None,
        }

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        arrays = _stored_rule("shared", self.shared, EMBEDDING)
        for at, own in enumerate(self.atlases.values()):
            arrays |= _stored_rule(f"{at}/network", own.network, EMBEDDING)
            arrays |= _stored_rule(f"{at}/linear", own.linear, TANGENT)
            arrays |= {f"{at}/means": own.means.astype(np.float32), f"{at}/bias": own.mix.bias}
            arrays |= {} if own.reference is None else {f"{at}/reference": own.reference}
        settings = {
            "label": self.target.name,
            "classes": self.target.classes,
            "shares": None if self.shares is None else self.shares.tolist(),
            "design": asdict(self.design),
            "atlases": [own.atlas.to_json() for own in self.atlases.values()],
            "mixes": [
                {key: getattr(own.mix, key) for key in ("linear", "network", "share", "people")}
                for own in self.atlases.values()
            ],
            "validity": asdict(self.validity),
            "cohorts": self.cohorts,
            "fewest_volumes": self.fewest_volumes,
            "recipe": self.recipe,
        }
        return settings, arrays

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Head":
        atlases = {}
        for at, atlas in enumerate(map(Atlas.from_json, settings["atlases"])):
            mix = settings["mixes"][at]
            atlases[atlas.name] = AtlasHead(
                atlas,
                arrays[f"{at}/means"],
                _read_rule(arrays, f"{at}/network", EMBEDDING),
                Mix(
                    np.array([mix["linear"], mix["network"]]),
                    arrays[f"{at}/bias"],
                    mix["share"],
                    mix["people"],
                ),
                _read_rule(arrays, f"{at}/linear", TANGENT) if f"{at}/linear/weights" in arrays else None,
                arrays.get(f"{at}/reference"),
            )
        return cls(
            settings["recipe"],
            Target(settings["label"], tuple(settings["classes"])),
            None if settings["shares"] is None else np.array(settings["shares"]),
            Design(**settings["design"]),
            atlases,
            _read_rule(arrays, "shared", EMBEDDING) if "shared/weights" in arrays else None,
            Validity(**settings["validity"]),
            settings["cohorts"],
            settings["fewest_volumes"],
        )


def _array_names(prefix: str, own: str) -> dict[str, str]:
    """The stored name of each input's weights, for a rule that was fitted on the input `own`."""
    return {EMBEDDING: f"{prefix}/embedded", own: f"{prefix}/weights", DESIGN: f"{prefix}/offsets"}


def _stored_rule(prefix: str, rule: LinearScore | None, own: str) -> Arrays:
    """The bias is stored as the weight of the design's intercept."""
    if rule is None:
        return {}
    offsets = np.array(rule.weights.get(DESIGN, np.zeros((1, rule.outputs))), float)
    offsets[0] += rule.bias
    names = _array_names(prefix, own)
    return {names[name]: weights for name, weights in {**rule.weights, DESIGN: offsets}.items()}


def _read_rule(arrays: Mapping[str, np.ndarray], prefix: str, own: str) -> LinearScore:
    names = _array_names(prefix, own)
    return LinearScore(
        {name: arrays[key] for name, key in names.items() if name in (own, DESIGN) or key in arrays}
    )
