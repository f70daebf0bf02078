"""Run the membership test on a model: find its training and held-out people, and test each part that it stores."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from parcelle.bundle.migrations import read_run_record
from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.connectome.matrix_functions import square_root
from parcelle.core.errors import ParcelleError
from parcelle.core.storage import run_storage
from parcelle.corpus.selection import Selection, Source, select
from parcelle.graph.batch import Features
from parcelle.heads.adaptation import read_features
from parcelle.model import Model
from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.backbone import Backbone
from parcelle.models.config import DataConfig
from parcelle.models.preprocessor import Preprocessor
from parcelle.models.restorer.inputs import RestorerInput
from parcelle.models.rows import ConnectivityRows
from parcelle.people.cohorts import tell_apart
from parcelle.people.groups import groups, stored_groups
from parcelle.privacy.membership import (
    FEWEST_PEOPLE,
    WEIGHTS,
    AboutMean,
    Membership,
    Statistic,
    membership_auc,
    trace_alignment,
    trace_axes,
    trace_mean,
)
from parcelle.training.engines import on_device
from parcelle.training.partition import partition, split_digest

_PEOPLE = (40, 200)
_VALUES = 16_000_000
"""Each side of a sample has as many people as fit in this many matrix entries, within the bounds of `_PEOPLE`."""


@dataclass(frozen=True)
class Split:
    """The scans of a run's corpora, marked as training or held out."""

    scans: Selection
    member: np.ndarray
    """For each scan, whether the run learned from it."""

    @classmethod
    def of(cls, scans: Selection, training: Selection) -> "Split":
        return cls(scans, scans.scans.index.isin(training.scans.index))

    def sample(self, atlas: str) -> "Split":
        """A limited number of people from each side, with one scan each.

        They are ordered by a hash, which mixes the two sides and is the same on every atlas.
        """
        table = self.scans.scans
        order = pd.DataFrame(
            {key: pd.util.hash_array(table[key].to_numpy(object)) for key in ("person", "acquisition")}
        )
        order = order.assign(member=self.member)[table["atlas"].to_numpy() == atlas]
        most = np.clip(_VALUES // self.scans.atlases[atlas].regions ** 2, *_PEOPLE) if len(order) else 0
        chosen = (
            order.sort_values(["person", "acquisition"])
            .drop_duplicates("person")
            .groupby("member")
            .head(most)
        )
        return Split(replace(self.scans, scans=table.iloc[chosen.index]), self.member[chosen.index])

    def test(self, part: str, atlas: str, statistic: Callable[[], Statistic | None]) -> Membership:
        """The test on these scans. `statistic` is called only if there are people enough."""
        sides = int(self.member.sum()), int((~self.member).sum())
        if min(sides) < FEWEST_PEOPLE:
            return Membership(part, atlas, None, *sides)
        scores = statistic()
        return (
            Membership(part, atlas, membership_auc(scores, self.member), *sides)
            if scores
            else Membership(part, atlas)
        )


def split_of(model: Model, at_hand: Sequence[Source] = ()) -> Split | None:
    """Rebuild the split of the model's run, from corpora that are `at_hand` or still where they were.

    It is None if they cannot be found, or no longer hold the same people.
    """
    data, places, run = model.config.data, {}, model.facts.get("run")
    # Only a run that kept people together, or told two cohorts apart, has a `split`.
    linked: list[list[str]] | None = None if "split" in model.facts else []
    if run and (record := read_run_record(run_storage(model.config.cluster.storage) / "runs" / run)):
        data, places = DataConfig(**record["config"]["data"]), record["corpora"]
        linked = record["groups"]
    places |= {
        each.fingerprint: each.location
        for each in at_hand
        if each.fingerprint in model.facts.get("corpora", ())
    }
    if not places or model.record.scans is None:
        return None
    try:
        scans = select(list(places.values()), data.where, data.atlases)
        scans = tell_apart(scans, data.shared_ids) if "split" in model.facts else scans
        grouped = groups(scans) if linked is None else stored_groups(scans, linked)
        used, held_out = partition(scans, grouped, data, model.config.seed)
    except ParcelleError:  # The corpora have been moved or changed.
        return None
    if model.facts.get("split") not in (None, split_digest(used, held_out)):
        return None
    same = len(used) == model.facts["scans"] and model.record.scans.among(used.scans) == set(
        used.scans["person"]
    )
    return Split.of(scans, used[~held_out]) if same else None


ALIGNMENT = "alignment"
_TRACED = ("mean", "centre", "scale", "axes", "tangent_mean", "tangent_axes", "factors")


def statistics_of(preprocessor: Preprocessor[Any]) -> list[str]:
    """The names of what it stores of its training scans.

    Arrays of only a few numbers, and those that are computed from the mean, are not tested.
    """
    arrays = preprocessor.arrays
    if isinstance(preprocessor, RestorerInput):
        return preprocessor.parts
    if not isinstance(preprocessor, ConnectivityRows | CoarseInput):
        return ["preprocessing"] if arrays else []
    found = [name for name in _TRACED if name in arrays and arrays[name].size > 1]
    if preprocessor.placed and not np.allclose(
        arrays["projection"], preprocessor.unlearned().arrays["projection"], atol=1e-3
    ):
        found.append(ALIGNMENT)
    return found


def trace_backbone(backbone: Backbone, split: Split, inherited: Collection[str] = ()) -> list[Membership]:
    """Test the weights on each of the split's atlases, and the statistics of those that are not `inherited`."""
    samples = {
        atlas: _Sample(backbone, atlas, split.sample(atlas))
        for atlas in split.scans.atlases
        if atlas in backbone.atlases
    }
    tests = []
    for atlas, sample in samples.items():
        parts = [WEIGHTS] if backbone.config.train.epochs else []
        for part in parts + ([] if atlas in inherited else statistics_of(sample.preprocessor)):
            if part == ALIGNMENT:
                tests += _alignment(sample, samples.values())
            else:
                tests.append(sample.split.test(part, atlas, partial(sample.statistic, part)))
    return tests


class _Sample:
    """One atlas's tested scans, and the statistic for each stored part."""

    def __init__(self, backbone: Backbone, atlas: str, split: Split) -> None:
        self.backbone, self.atlas, self.split = backbone, atlas, split
        self.preprocessor = backbone.preprocessor(atlas)

    @cached_property
    def features(self) -> Features:
        # A restorer's mean is tested by itself, and would otherwise show in the test of its weights.
        own = self.preprocessor
        return read_features(own.unlearned() if isinstance(own, RestorerInput) else own, self.split.scans)

    def statistic(self, part: str) -> Statistic | None:
        if part == WEIGHTS:
            losses = self._losses()
            return lambda reference: -losses
        if isinstance(self.preprocessor, CoarseInput):
            return self._of_coarse(self.preprocessor, part)
        tested = part == "mean" or isinstance(self.preprocessor, ConnectivityRows)
        return self._of_rows(part) if tested else None

    def _losses(self) -> np.ndarray:
        count, backbone = len(self.split.member), on_device(self.backbone)
        zeros = np.zeros(count, np.int64)
        # One key gives all scans the same noise, which would otherwise blur the comparison.
        extras = {"key": zeros, "group": zeros, "person": np.arange(count), "weight": np.ones(count, "f4")}
        return backbone.apply(
            lambda batch: backbone.objective(batch)["loss"], self.atlas, extras | self.features
        )

    def _of_rows(self, part: str) -> Statistic:
        if part == "mean":
            scans = self.split.scans.read().aligned_to(self.preprocessor.atlas)
            return AboutMean(self.preprocessor.arrays["mean"], scans.triangles, scans.present).trace_mean()
        # Over the training scans, standardised features have mean 0 and mean square 1.
        values = self.features["triangle"]
        return trace_mean(values if part == "centre" else values**2 - present_pairs(self.features["present"]))

    def _of_coarse(self, coarse: CoarseInput, part: str) -> Statistic:
        arrays, triangles, present = coarse.arrays, self.features["triangle"], self.features["present"]
        if part.startswith("tangent"):
            departures = coarse.mostly_tangent(triangles, present) - arrays["tangent_mean"]
            return trace_axes(departures, arrays[part]) if part == "tangent_axes" else trace_mean(departures)
        if part == "factors":
            roots = square_root(unpack(np.where(present_pairs(present), triangles, arrays["mean"])))
            return trace_axes(pack(roots - arrays[part][0]), pack(arrays[part][1:]))
        about = AboutMean(unpack(arrays["mean"]), triangles, present)
        return about.trace_axes(arrays[part]) if part == "axes" else about.trace_mean()


def _alignment(own: _Sample, samples: Collection[_Sample]) -> list[Membership]:
    """One test for each atlas that it may have been aligned to, as in `models.rows.align_atlases`."""
    tests, projection = [], own.preprocessor.arrays["projection"]
    for other in samples:
        partner = other.preprocessor
        if other is own or not partner.placed or partner.atlas.regions < own.preprocessor.atlas.regions:
            continue
        keys = (
            each.split.scans.scans[["person", "acquisition"]].agg("/".join, axis=1) for each in (own, other)
        )
        _, ours, theirs = np.intersect1d(*keys, return_indices=True)
        member = own.split.member[ours]
        if min(sides := (int(member.sum()), int((~member).sum()))) < FEWEST_PEOPLE:
            continue
        own_view, partner_view = (
            unpack(triangles - triangles.mean(axis=0), diagonal=0)
            for triangles in (own.features["triangle"][ours], other.features["triangle"][theirs])
        )
        towards, start = partner.arrays["projection"], own.preprocessor.unlearned().arrays["projection"]
        agreements = towards @ (partner_view @ (towards.T @ start) @ own_view)
        auc = membership_auc(trace_alignment(agreements, projection), member)
        tests.append(Membership(ALIGNMENT, own.atlas, auc, *sides))
    return tests
