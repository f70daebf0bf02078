"""What the restorer keeps of each atlas, and how it reads that atlas's scans.

An atlas holds the `mean` of its training scans with their number of `pairs`, and a transport to each atlas with
which it shares recordings. None of these is needed: geometry and the scans at hand stand in for them.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import permutations
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.field import covered
from parcelle.connectome.correlation import pack, unpack
from parcelle.corpus.columns import sites_of
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features
from parcelle.models.preprocessor import Preprocessor
from parcelle.models.restorer.config import RestorerConfig
from parcelle.models.restorer.examples import SiteExamples, can_be_cut, no_partner, partner
from parcelle.models.restorer.references import Field, Reference, Tally
from parcelle.models.restorer.transport import Kriging, Transport

logger = logging.getLogger(__name__)

_PAIRED_VALUES, _FEWEST_PAIRS = 40_000_000, 8
_PLACE = ("_source", "_shard", "_row", "atlas")


def matrices_of(scans: Connectomes) -> Tensor:
    """[B, N, N], with a diagonal of 1 for live regions and 0 for dead ones."""
    matrices = torch.from_numpy(unpack(scans.triangles, diagonal=0))
    return matrices + torch.diag_embed(torch.tensor(scans.present).float())


def tally_of(scans: Connectomes) -> Tally:
    return Tally.of(matrices_of(scans), torch.tensor(scans.present))


def site_numbers(scans: pd.DataFrame) -> np.ndarray:
    sites = sites_of(scans)
    return sites.groupby(list(sites)).ngroup().to_numpy()


class RestorerInput(Preprocessor[RestorerConfig]):
    @classmethod
    def unfitted(cls, config: RestorerConfig, atlas: Atlas) -> Self:
        return cls(config, atlas, {})

    @classmethod
    def fit(cls, config: RestorerConfig, scans: Selection) -> Self:
        (atlas,) = scans.atlases.values()
        tally = reduce(add, (each for _, each in scans.map("Means", lambda block: tally_of(block.read()))))
        mean = tally.total / tally.pairs.clamp_min(1)
        return cls(config, atlas, {"mean": mean.numpy(), "pairs": tally.pairs.numpy()})

    @classmethod
    def fit_all(cls, config: RestorerConfig, scans: Selection, known: Mapping[str, Any]) -> dict[str, Self]:
        fitted = super().fit_all(config, scans, known)
        for source, target in permutations(fitted.values(), 2):
            source._learn_transport(target, scans)
        return fitted

    def unlearned(self) -> Self:
        return self.unfitted(self.config, self.atlas)

    @property
    def parts(self) -> list[str]:
        """What it holds of its training scans, for the membership test."""
        return sorted(set(map(_part_of, self.arrays)))

    def without(self, parts: Sequence[str]) -> Self:
        kept = {name: each for name, each in self.arrays.items() if _part_of(name) not in parts}
        return type(self)(self.config, self.atlas, kept)

    @property
    def settings(self) -> Any:
        return self.config.seed, self.config.examples.regions, self.config.examples.stretches

    @property
    def population(self) -> Tally:
        """Of the training scans."""
        blank = np.zeros((self.atlas.regions,) * 2, np.float32)
        pairs = torch.tensor(self.arrays.get("pairs", blank))
        return Tally(pairs, torch.tensor(self.arrays.get("mean", blank)) * pairs)

    @cached_property
    def guess(self) -> Reference:
        kept = self.mean is None or self.population.has_global_signal
        return Field().guess(self.atlas.regions, self.atlas.trusted_geometry, kept)

    @cached_property
    def reference(self) -> Reference:
        return self.guess.joined(self.population)

    def transport(self, target: str) -> Transport | None:
        """To another of the model's atlases, if recordings on both taught one."""
        names = [f"{part}/{target}" for part in ("weights", "residual", "doubt")]
        return (
            Transport(*(torch.tensor(self.arrays[name]) for name in names))
            if names[0] in self.arrays
            else None
        )

    def transform(self, scans: Connectomes) -> Features:
        """Each scan by itself, with the mean of the training scans as its reference."""
        return self._with_references(scans, [self.reference] * len(scans))

    @classmethod
    def for_training(cls, scans: Selection, learned: np.ndarray, fitted: Mapping[str, Any]) -> Selection:
        """With each scan's site, and where to find the same recording on an atlas that it has a transport to."""
        table = scans.scans
        columns = {
            "_for_site": site_numbers(table),
            "_for_learned": learned,
            "_for_stretches": can_be_cut(table["volumes"]).groupby(table["atlas"]).transform("any"),
        }
        both = _recordings(table).merge(
            _recordings(table), on=["person", "acquisition"], suffixes=("", "_partner")
        )
        routes = [
            (source, target) for source, each in fitted.items() for target in fitted if each.transport(target)
        ]
        both = both[[route in routes for route in zip(both["atlas"], both["atlas_partner"], strict=True)]]
        partners = (
            both.sample(frac=1, random_state=0).drop_duplicates("label").set_index("label")["label_partner"]
        )
        for name in _PLACE:
            columns[f"_for_partner{name}"] = partners.map(table[name]).reindex(table.index)
        return scans.assign(**columns)

    def examples(self, block: Selection) -> Features:
        """For training: each scan with a reference that lacks it, stretches of its series, and its partner."""
        table = block.scans
        with_series = bool(table["_for_stretches"].any())
        scans = block.read(series=with_series).aligned_to(self.atlas)
        random = np.random.default_rng([self.config.seed, int(table["_digest"].iloc[0], 16)])
        references, stretches = dict[Any, Any](), dict[Any, Any]()
        for rows in table.groupby("_for_site").indices.values():
            site = scans.take(rows)
            others = self.population
            if (learned := np.flatnonzero(table["_for_learned"].to_numpy()[rows])).size:
                others -= tally_of(site.take(learned))
            made = SiteExamples(site, self.guess.joined(others), self.guess, self.config.examples, random)
            references |= dict(zip(rows, made.references(self._filled(site)), strict=True))
            if with_series:
                stretches |= dict(zip(rows, made.stretches(), strict=True))
        features = self._with_references(scans, [references[row] for row in range(len(scans))])
        if with_series:
            features |= _stacked([stretches[row] for row in range(len(scans))])
        if any(name.startswith("weights/") for name in self.arrays):
            features |= _stacked(self._partners(block, random))
        return features

    def _with_references(self, scans: Connectomes, references: Sequence[Reference]) -> Features:
        return {
            "triangle": scans.triangles,
            "present": scans.present,
            "reference": np.stack([pack(each.mean.numpy()) for each in references]),
            "evidence": np.array([min(each.evidence, 1e4) for each in references], np.float32),
        }

    def _filled(self, scans: Connectomes) -> Tensor:
        return torch.stack(list(map(self.reference.fill, matrices_of(scans), torch.tensor(scans.present))))

    def _partners(self, block: Selection, random: np.random.Generator) -> list[Features]:
        places = block.scans[[f"_for_partner{name}" for name in _PLACE]].set_axis(_PLACE, axis=1)
        places = (
            places.reset_index(drop=True).dropna().astype({"_source": int, "_row": int}).assign(tr=np.nan)
        )
        found = [no_partner(self.atlas.regions)] * len(block)
        for name, rows in places.groupby("atlas"):
            theirs = replace(block, scans=rows).read()
            source, target, learned = self.atlas.geometry, theirs.atlas.geometry, self.transport(str(name))
            assert source and target and learned
            usable = theirs.present & covered(source, target)
            for row, triangle, live in zip(rows.index, theirs.triangles, usable, strict=True):
                found[row] = partner(learned, triangle, live, random)
        return found

    def _learn_transport(self, target: Self, scans: Selection) -> None:
        ours, theirs = self.atlas.trusted_geometry, target.atlas.trusted_geometry
        paired = paired_recordings(scans, self.atlas, target.atlas)
        if not (ours and theirs) or len(paired[0]) < _FEWEST_PAIRS:
            return
        sides = [each.read(series=True) for each in paired]
        source, goal = self._filled(sides[0]), target._filled(sides[1])
        start = Kriging.of(Field(), ours, theirs, self.population)
        if not start.suits(source, goal):
            logger.info(
                "Nothing is learned from %s to %s: their scans seem to have been cleaned in different ways.",
                self.atlas.name,
                target.atlas.name,
            )
            return
        learned = start.refitted(source, goal, _cross_correlation(*sides))
        for part, values in vars(learned).items():
            self.arrays[f"{part}/{target.atlas.name}"] = values.numpy()


def field_of(inputs: Iterable[RestorerInput]) -> Field:
    known = ((each.atlas.trusted_geometry, each) for each in inputs if each.mean is not None)
    return Field({geometry: each.reference for geometry, each in known if geometry})


def paired_recordings(scans: Selection, source: Atlas, target: Atlas) -> tuple[Selection, Selection]:
    """The recordings that are on both atlases, in one order. Of many, as even a sample as fits in memory."""
    table = scans.scans
    ours, theirs = (_recordings(table[table["atlas"] == each.name]) for each in (source, target))
    both = ours.merge(theirs, on=["person", "acquisition"])
    most = max(_PAIRED_VALUES // (source.regions**2 + target.regions**2), 4 * _FEWEST_PAIRS)
    both = both.iloc[:: max(-(-len(both) // most), 1)]
    return replace(scans, scans=table.loc[both["label_x"]]), replace(scans, scans=table.loc[both["label_y"]])


def _part_of(array: str) -> str:
    return "transport" if "/" in array else "mean"


def _recordings(table: pd.DataFrame) -> pd.DataFrame:
    """Without those that were cut into several scans, whose parts could be paired wrongly."""
    return (
        table[["person", "acquisition", "atlas"]]
        .drop_duplicates(keep=False)
        .rename_axis("label")
        .reset_index()
    )


def _cross_correlation(source: Connectomes, target: Connectomes) -> Tensor | None:
    """[M, N], if every recording has both its series, of one length."""
    total = np.zeros((target.atlas.regions, source.atlas.regions), np.float32)
    for ours, theirs in zip(source.series, target.series, strict=True):
        if ours is None or theirs is None or len(ours) != len(theirs):
            return None
        total += theirs.T.astype("f4") @ ours.astype("f4") / len(ours)
    return torch.from_numpy(total / (target.present.T.astype("f4") @ source.present).clip(1))


def _stacked(rows: Sequence[Features]) -> Features:
    return {name: np.stack([each[name] for each in rows]) for name in rows[0]}
