"""A head turns a scan into scores for one label. This is what a model stores of it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.corpus.shared_tangents import TangentReference
from parcelle.heads.calibration import Mix, Validity
from parcelle.heads.linear_score import DESIGN, EMBEDDING, TANGENT, LinearScore
from parcelle.heads.sites import Site
from parcelle.study.confounds import Design
from parcelle.study.target import Target

if TYPE_CHECKING:
    from parcelle.models.backbone import Backbone

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class AtlasHead:
    """A head on one atlas: a mix of the network's score of embeddings and of tangent ridge. It may lack either."""

    atlas: Atlas
    means: np.ndarray
    """[cohorts, N, N]: the mean Pearson matrices of its cohorts. There is none on an atlas that it has not seen."""
    network: LinearScore | None
    mix: Mix
    linear: LinearScore | None = None
    reference: np.ndarray | None = None
    """The mean Pearson matrix at which the tangent space of `linear` lies."""
    sites: tuple[Site, ...] = ()
    """The sites that it was trained or calibrated on."""
    sites_recorded: bool = True
    """If not, its training sites are unknown, and any scans that are like `means` are taken to be theirs."""
    label_effects: np.ndarray | None = None
    """[C, E]: the directions in which the label moves a mean scan. They are no sign of another site."""
    length_drift: np.ndarray | None = None
    """[K]: how the scores change with the log of a scan's volumes, if that could be measured."""

    @property
    def rule(self) -> LinearScore:
        """The model's score, before any site's calibration."""
        return self.mix(self.linear or LinearScore({}), self.network or LinearScore({}))

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        sites = [site.stored() for site in self.sites]
        arrays = {
            "means": self.means.astype(np.float32),
            "bias": self.mix.bias,
            **{name: getattr(self, name) for name in _OPTIONAL_ARRAYS},
            **_stored_rule("network", self.network, EMBEDDING),
            **_stored_rule("linear", self.linear, TANGENT),
            **{f"site{at}": pattern for at, (_, pattern) in enumerate(sites)},
        }
        settings = {
            "atlas": self.atlas.to_json(),
            "mix": {key: getattr(self.mix, key) for key in ("linear", "network", "share", "people")},
            "sites": [each for each, _ in sites],
            "sites_recorded": self.sites_recorded,
        }
        return settings, {name: each for name, each in arrays.items() if each is not None}

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "AtlasHead":
        mix, sites = settings["mix"], enumerate(settings["sites"])
        return cls(
            Atlas.from_json(settings["atlas"]),
            arrays["means"],
            _read_rule(arrays, "network", EMBEDDING),
            Mix(np.array([mix["linear"], mix["network"]]), arrays["bias"], mix["share"], mix["people"]),
            _read_rule(arrays, "linear", TANGENT),
            sites=tuple(Site.from_stored(each, arrays.get(f"site{at}")) for at, each in sites),
            sites_recorded=settings["sites_recorded"],
            **{name: arrays.get(name) for name in _OPTIONAL_ARRAYS},
        )


_OPTIONAL_ARRAYS = ("reference", "label_effects", "length_drift")


@dataclass(frozen=True)
class Evidence:
    """How a head scored on people whom it had not been fitted on."""

    beats_chance: bool
    """If not, it gives scores and no predictions."""
    scores: Mapping[str, Sequence[float]]
    """Each metric's value, and the two ends of its 95% interval."""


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
    training: Mapping[str, Any] = field(default_factory=dict)
    """The training people's `class_counts` and `age`, and their scans' `tasks` and `denoising`."""
    evidence: Evidence | None = None
    """None if it was not recorded."""
    matrix_kind: str = "pearson"
    """The measure of connectivity that it was trained on, and the only one that it scores."""

    @property
    def threshold(self) -> float | None:
        return float(self.shares[1]) if self.shares is not None and self.target.binary else None

    @cached_property
    def references(self) -> dict[str, TangentReference]:
        """The tangent space of its ridge on each atlas that has one."""
        return {
            name: TangentReference(own.atlas, own.reference)
            for name, own in self.atlases.items()
            if own.reference is not None
        }

    def on(self, name: str, backbone: "Backbone | None") -> AtlasHead | None:
        """The head for one of the backbone's atlases, if it can score scans on that."""
        if name in self.atlases or backbone is None or name not in backbone.placed:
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
            "label_name": self.target.identity,
            "classes": list(self.target.classes) or None,
            "people": sum(self.cohorts.values()),
            "cohorts": dict(self.cohorts),
            "calibrated_atlases": list(self.atlases),
            "ranks_on_any_atlas": self.shared is not None,
            "sites": sorted({site.name for own in self.atlases.values() for site in own.sites}),
            "sites_recorded": all(own.sites_recorded for own in self.atlases.values()),
            "fewest_volumes": self.fewest_volumes,
            **dict.fromkeys(("beats_chance", "scores", "class_counts", "age", "tasks", "denoising")),
            **self.training,
            **(asdict(self.evidence) if self.evidence else {}),
        }

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        atlases, arrays = (
            [own.stored() for own in self.atlases.values()],
            _stored_rule("shared", self.shared, EMBEDDING),
        )
        arrays |= {f"{at}/{name}": each for at, (_, own) in enumerate(atlases) for name, each in own.items()}
        settings = {
            "label": self.target.name,
            "classes": self.target.classes,
            "shares": None if self.shares is None else self.shares.tolist(),
            "design": asdict(self.design),
            "atlases": [each for each, _ in atlases],
            "validity": asdict(self.validity),
            "cohorts": self.cohorts,
            "fewest_volumes": self.fewest_volumes,
            "training": self.training,
            "evidence": self.evidence and asdict(self.evidence),
            "matrix_kind": self.matrix_kind,
            "recipe": self.recipe,
        }
        return settings, arrays

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Head":
        def under(prefix: str) -> Arrays:
            return {
                name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)
            }

        atlases = [
            AtlasHead.from_stored(each, under(f"{at}/")) for at, each in enumerate(settings["atlases"])
        ]
        return cls(
            settings["recipe"],
            Target(settings["label"], tuple(settings["classes"]), settings["recipe"]["label"].get("name")),
            None if settings["shares"] is None else np.array(settings["shares"]),
            Design(**settings["design"]),
            {own.atlas.name: own for own in atlases},
            _read_rule(arrays, "shared", EMBEDDING),
            Validity(**settings["validity"]),
            settings["cohorts"],
            settings["fewest_volumes"],
            settings["training"],
            settings["evidence"] and Evidence(**settings["evidence"]),
            settings["matrix_kind"],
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


def _read_rule(arrays: Mapping[str, np.ndarray], prefix: str, own: str) -> LinearScore | None:
    weights = {name: arrays[key] for name, key in _array_names(prefix, own).items() if key in arrays}
    return LinearScore(weights) if weights else None
