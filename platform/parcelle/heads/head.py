"""A head: what turns a scan into scores for one label."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.heads.method import Mix, Rule
from parcelle.heads.validity import Validity
from parcelle.models.backbone import Backbone
from parcelle.study.confounds import Design
from parcelle.study.target import Target

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class AtlasHead:
    """A head on one atlas: its rule on embeddings, mixed with tangent ridge if it has one."""

    atlas: Atlas
    means: np.ndarray
    """[cohorts, N, N]: the mean Pearson matrices of the cohorts that it is calibrated for. There may be none."""
    network: Rule
    mix: Mix
    linear: Rule | None = None
    reference: np.ndarray | None = None
    """Where the tangent space of `linear` lies."""


@dataclass(frozen=True)
class Head:
    recipe: Mapping[str, Any]
    target: Target
    shares: np.ndarray | None
    """Each class's share of the training labels. The positive one's is the threshold on `probability`."""
    design: Design
    atlases: Mapping[str, AtlasHead]
    shared: Rule | None
    """On the embeddings of any atlas with geometry. It ranks scans, and its offset there is unknown."""
    validity: Validity
    cohorts: Mapping[str, int]
    """How many people's labels it has seen in each."""
    fewest_volumes: float | None = None
    """Of its training scans."""

    @property
    def threshold(self) -> float | None:
        return float(self.shares[1]) if self.shares is not None and self.target.binary else None

    def on(self, name: str, backbone: Backbone) -> AtlasHead | None:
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
        arrays = _flat("shared", self.shared)
        for at, own in enumerate(self.atlases.values()):
            arrays |= _flat(f"{at}/network", own.network) | _flat(f"{at}/linear", own.linear)
            arrays |= {f"{at}/means": own.means.astype(np.float32), f"{at}/bias": own.mix.bias}
            arrays |= {} if own.reference is None else {f"{at}/reference": own.reference}
        settings = {
            "label": self.target.name,
            "classes": self.target.classes,
            "shares": None if self.shares is None else self.shares.tolist(),
            "design": asdict(self.design),
            "atlases": [own.atlas.to_json() for own in self.atlases.values()],
            "mixes": [asdict(own.mix) | {"bias": None} for own in self.atlases.values()],
            "validity": asdict(self.validity),
            "cohorts": self.cohorts,
            "fewest_volumes": self.fewest_volumes,
            "recipe": self.recipe,
        }
        return settings, arrays

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Head":
        def rule(name: str) -> Rule:
            return Rule(arrays[f"{name}/weights"], arrays[f"{name}/offsets"], arrays.get(f"{name}/embedded"))

        def optional(name: str) -> Rule | None:
            return rule(name) if f"{name}/weights" in arrays else None

        atlases = {
            atlas.name: AtlasHead(
                atlas,
                arrays[f"{at}/means"],
                rule(f"{at}/network"),
                Mix(**settings["mixes"][at] | {"bias": arrays[f"{at}/bias"]}),
                optional(f"{at}/linear"),
                arrays.get(f"{at}/reference"),
            )
            for at, atlas in enumerate(map(Atlas.from_json, settings["atlases"]))
        }
        return cls(
            settings["recipe"],
            Target(settings["label"], tuple(settings["classes"])),
            None if settings["shares"] is None else np.array(settings["shares"]),
            Design(**settings["design"]),
            atlases,
            optional("shared"),
            Validity(**settings["validity"]),
            settings["cohorts"],
            settings["fewest_volumes"],
        )


def _flat(name: str, rule: Rule | None) -> Arrays:
    return {f"{name}/{key}": each for key, each in vars(rule).items() if each is not None} if rule else {}


def census(scans: pd.DataFrame) -> dict[str, Any]:
    """A head's `cohorts` and `fewest_volumes`, from the table of the scans that it learns from."""
    fewest = scans["volumes"].min()
    return {
        "cohorts": scans.groupby("cohort")["person"].nunique().to_dict(),
        "fewest_volumes": None if np.isnan(fewest) else float(fewest),
    }
