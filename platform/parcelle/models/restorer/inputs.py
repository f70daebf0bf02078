"""What the restorer keeps of each atlas, and the examples that it learns from.

An atlas holds the `mean` of its training scans with their number of `pairs`, and a transport to each atlas with
which it shares recordings. None of these is needed: geometry and the scans at hand stand in for them.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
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
from parcelle.connectome.correlation import pack, unpack
from parcelle.corpus.columns import sites_of
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features
from parcelle.models.preprocessor import Preprocessor
from parcelle.models.restorer import shrinkage
from parcelle.models.restorer.config import RestorerConfig
from parcelle.models.restorer.references import GUESS_WORTH, Reference, Tally
from parcelle.models.restorer.shrinkage import (
    FEWEST_VOLUMES,
    Moments,
    centre_of,
    correlation,
    draft_long_scan,
)
from parcelle.models.restorer.transport import Transport, by_geometry, covered

logger = logging.getLogger(__name__)

_PAIRED_VALUES, _FEWEST_PAIRS = 40_000_000, 8
_GAP, _SHORTEST_REST = 10, 20
"""Volumes between a stretch and the rest of its series, and in the rest."""
_PEERS = (0, 3, 8, 20, 20, *[np.iinfo(np.int32).max] * 3)
"""An example sees one of these numbers of its site's other scans, so that small sites are served too."""
_WITHOUT_POPULATION = 0.3
"""The share of examples that get no mean of other sites, as on a new atlas or in an export."""
_TARGET_REGIONS = 128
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
    def reference(self) -> Reference:
        return Reference.of(self.population, self.atlas.trusted_geometry)

    def transport(self, target: str) -> Transport | None:
        """To another of the model's atlases, if recordings on both taught one."""
        names = [f"{part}/{target}" for part in ("weights", "residual")]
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
            "_for_stretches": _can_be_cut(table["volumes"]).groupby(table["atlas"]).transform("any"),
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
        references, stretches = {}, {}
        for rows in table.groupby("_for_site").indices.values():
            site = scans.take(rows)
            others = self.population
            if (learned := np.flatnonzero(table["_for_learned"].to_numpy()[rows])).size:
                others -= tally_of(site.take(learned))
            priors = [Reference.of(each, self.atlas.trusted_geometry) for each in (others, others - others)]
            references |= dict(zip(rows, self._references(site, priors, random), strict=True))
            if with_series:
                stretches |= dict(zip(rows, self._stretches(site, priors, random), strict=True))
        features = self._with_references(scans, [references[row] for row in range(len(scans))])
        if with_series:
            features |= _stacked([stretches[row] for row in range(len(scans))])
        if any(name.startswith("weights/") for name in self.arrays):
            features |= _stacked(list(self._partners(block, random)))
        return features

    def _with_references(self, scans: Connectomes, references: Sequence[Reference]) -> Features:
        return {
            "triangle": scans.triangles,
            "present": scans.present,
            "reference": np.stack([pack(each.mean.numpy()) for each in references]),
            "evidence": np.array([min(each.evidence, 1e4) for each in references], np.float32),
        }

    def _references(
        self, site: Connectomes, priors: Sequence[Reference], random: np.random.Generator
    ) -> Iterator[Reference]:
        guess = Reference.of(self.population, self.atlas.trusted_geometry)
        filled = torch.stack(list(map(guess.fill, matrices_of(site), torch.tensor(site.present))))
        for row in range(len(site)):
            prior = priors[int(random.random() < _WITHOUT_POPULATION)]
            # With no mean and no geometry, only peers can say what a hidden region is like.
            count = random.choice(_PEERS[prior.evidence == GUESS_WORTH and not self.atlas.trusted_geometry :])
            peers = random.permutation(np.delete(np.arange(len(site)), row))[:count]
            yield prior.with_peers(filled[peers].sum(dim=0), len(peers))

    def _stretches(
        self, site: Connectomes, priors: Sequence[Reference], random: np.random.Generator
    ) -> list[Features]:
        """For each scan and cut: the draft of a stretch on a few regions, and the rest of the series as its answer."""
        cuts, size = self.config.examples.stretches, min(self.config.examples.regions, self.atlas.regions)
        channels = shrinkage.FORMS + shrinkage.CONTEXT + 2
        pairs = np.zeros((len(site), cuts, channels, size * (size - 1) // 2), np.float32)
        live, noise = np.zeros((len(site), cuts, size), bool), np.ones((len(site), cuts, 2), np.float32)
        rows = np.flatnonzero([each is not None and _can_be_cut(len(each)) for each in site.series])
        for cut in range(cuts if rows.size else 0):
            share, from_end = 0.15 + 0.65 * (cut + random.random()) / cuts, random.random() < 0.5
            parts = {row: _cut(torch.tensor(site.series[row]).float(), share, from_end) for row in rows}
            prior, apart = priors[int(random.random() < _WITHOUT_POPULATION)].mean, []
            for group in np.array_split(
                random.permutation(rows), max(len(rows) // (random.choice(_PEERS) + 1), 1)
            ):
                centre = centre_of(sum(correlation(parts[row][0]) for row in group), len(group), prior)
                own = {row: Moments.of(parts[row][0], centre) for row in group}
                moments = reduce(add, own.values())
                for row in group:
                    (stretch, rest), draft = parts[row], draft_long_scan(own[row], moments, prior)
                    chosen, answer = (
                        torch.tensor(random.permutation(self.atlas.regions)[:size]),
                        correlation(rest),
                    )
                    planes = [draft.base.unsqueeze(3), draft.forms, draft.context, answer[None, :, :, None]]
                    crop = torch.cat([each[0, chosen[:, None], chosen] for each in planes], dim=2)
                    pairs[row, cut] = pack(crop.permute(2, 0, 1).numpy())
                    live[row, cut] = (own[row].pairs.any(dim=1) & (answer.diagonal() > 0.5))[chosen].numpy()
                    noise[row, cut] = draft.variance[0, 0], 1 / len(rest)
                    squares = (
                        (own[row].views[0] - answer).square() * draft.valid[0]
                    ).sum() / draft.valid.sum().clamp_min(1)
                    apart.append(float(squares) / (1 / len(stretch) + 1 / len(rest)))
            noise[rows, cut, 1] *= np.mean(apart)  # The answer's own noise, which no estimate can remove.
        return [
            {"stretch": pairs[row], "stretch_live": live[row], "stretch_noise": noise[row]}
            for row in range(len(site))
        ]

    def _partners(self, block: Selection, random: np.random.Generator) -> Iterator[Features]:
        """For each scan, some regions of the same recording on another atlas, with both transports to them."""
        places = (
            block.scans[[f"_for_partner{name}" for name in _PLACE]]
            .set_axis(_PLACE, axis=1)
            .reset_index(drop=True)
        )
        found = {}
        for name, rows in (
            places.dropna().astype({"_source": int, "_row": int}).assign(tr=np.nan).groupby("atlas")
        ):
            read = replace(block, scans=rows).read()
            assert self.atlas.geometry and read.atlas.geometry
            routes = self.transport(str(name)), by_geometry(self.atlas.geometry, read.atlas.geometry)
            usable = read.present & covered(self.atlas.geometry, read.atlas.geometry)
            found |= {
                row: (routes, *each) for row, *each in zip(rows.index, read.triangles, usable, strict=True)
            }
        for row in range(len(block)):
            weights = np.zeros((2, _TARGET_REGIONS, self.atlas.regions), np.float32)
            among = np.zeros((3, _TARGET_REGIONS, _TARGET_REGIONS), np.float32)
            count = 0
            if row in found:
                routes, triangle, usable = found[row]
                chosen = random.permutation(np.flatnonzero(usable))[:_TARGET_REGIONS]
                count, squares = len(chosen), [*(each.residual.numpy() for each in routes), unpack(triangle)]
                weights[:, :count] = [each.weights.numpy()[chosen] for each in routes]
                among[:, :count, :count] = [each[np.ix_(chosen, chosen)] for each in squares]
            yield {
                "partner_weights": weights,
                "partner_among": among,
                "partner_live": np.arange(_TARGET_REGIONS) < count,
            }

    def _learn_transport(self, target: Self, scans: Selection) -> None:
        ours, theirs = self.atlas.trusted_geometry, target.atlas.trusted_geometry
        paired = paired_recordings(scans, self.atlas, target.atlas)
        if not (ours and theirs) or len(paired[0]) < _FEWEST_PAIRS:
            return
        sides = [each.read(series=True) for each in paired]
        source, goal = (
            torch.stack(list(map(each.reference.fill, matrices_of(side), torch.tensor(side.present))))
            for each, side in zip((self, target), sides, strict=True)
        )
        start = by_geometry(ours, theirs)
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
    return table[["person", "acquisition", "atlas"]].rename_axis("label").reset_index()


def _cross_correlation(source: Connectomes, target: Connectomes) -> Tensor | None:
    """[M, N], if every recording has both its series, of one length."""
    total = np.zeros((target.atlas.regions, source.atlas.regions), np.float32)
    for ours, theirs in zip(source.series, target.series, strict=True):
        if ours is None or theirs is None or len(ours) != len(theirs):
            return None
        total += theirs.T.astype("f4") @ ours.astype("f4") / len(ours)
    return torch.from_numpy(total / (target.present.T.astype("f4") @ source.present).clip(1))


def _can_be_cut(volumes: Any) -> Any:
    return volumes >= FEWEST_VOLUMES + _GAP + _SHORTEST_REST


def _cut(series: Tensor, share: float, from_end: bool) -> tuple[Tensor, Tensor]:
    """A stretch of about that share of a series, and the rest."""
    length = int(np.clip(share * len(series), FEWEST_VOLUMES, len(series) - _GAP - _SHORTEST_REST))
    if from_end:
        return series[-length:], series[: -length - _GAP]
    return series[:length], series[length + _GAP :]


def _stacked(rows: Sequence[Features]) -> Features:
    return {name: np.stack([each[name] for each in rows]) for name in rows[0]}
