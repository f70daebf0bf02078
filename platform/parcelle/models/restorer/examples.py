"""The examples that are prepared once for each training scan: its reference, its stretches, and its other atlas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor

from parcelle.connectome.correlation import pack, unpack
from parcelle.corpus.connectomes import Connectomes
from parcelle.graph.batch import Features
from parcelle.models.restorer import shrinkage
from parcelle.models.restorer.config import RestorerConfig
from parcelle.models.restorer.references import BLIND_WORTH, Reference
from parcelle.models.restorer.shrinkage import (
    FEWEST_VOLUMES,
    Moments,
    centre_of,
    correlation,
    draft_long_scan,
)
from parcelle.models.restorer.transport import Transport

_GAP, _SHORTEST_REST = 10, 20
"""Volumes between a stretch and the rest of its series, and in the rest."""
_PEERS = (0, 3, 8, 20, 20, *[np.iinfo(np.int32).max] * 3)
"""An example sees one of these numbers of its site's other scans, so that small sites are served too."""
_WITHOUT_POPULATION = 0.3
"""The share of examples that get no mean of other sites, as on a new atlas or in an export."""
_TARGET_REGIONS = 128


def can_be_cut(volumes: Any) -> Any:
    return volumes >= FEWEST_VOLUMES + _GAP + _SHORTEST_REST


@dataclass(frozen=True)
class SiteExamples:
    """Each scan meets what it would at a new site: some of its peers, and a prior that holds none of them."""

    scans: Connectomes
    other_sites: Reference
    by_geometry: Reference
    settings: RestorerConfig.Examples
    random: np.random.Generator

    def references(self, filled: Tensor) -> Iterator[Reference]:
        """`filled` has the scans' matrices, with their dead regions regressed."""
        for row in range(len(self.scans)):
            prior = self._prior()
            # With no mean and no geometry, only peers can say what a hidden region is like.
            blind = prior.evidence == BLIND_WORTH
            count = self.random.choice(_PEERS[1:] if blind else _PEERS)
            peers = self.random.permutation(np.delete(np.arange(len(self.scans)), row))[:count]
            yield prior.with_peers(filled[peers].sum(dim=0), len(peers))

    def stretches(self) -> list[Features]:
        """For each scan and cut, on a few regions: the draft of a stretch, with the rest of the series as its answer.

        `stretch_noise` has the draft's variance, and that of the answer, which no estimate can remove.
        """
        scans, random, cuts = self.scans, self.random, self.settings.stretches
        size = min(self.settings.regions, scans.atlas.regions)
        planes = shrinkage.FORMS + shrinkage.CONTEXT + 2
        pairs = np.zeros((len(scans), cuts, planes, size * (size - 1) // 2), np.float32)
        live, noise = np.zeros((len(scans), cuts, size), bool), np.ones((len(scans), cuts, 2), np.float32)
        rows = np.flatnonzero([each is not None and can_be_cut(len(each)) for each in scans.series])
        for cut in range(cuts if rows.size else 0):
            share, from_end = 0.15 + 0.65 * (cut + random.random()) / cuts, random.random() < 0.5
            prior, order, noises = self._prior().mean, random.permutation(rows), []
            for group in np.array_split(order, max(len(rows) // (random.choice(_PEERS) + 1), 1)):
                parts = [_cut(torch.tensor(scans.series[row]).float(), share, from_end) for row in group]
                for row, found in zip(group, self._drafts(parts, prior, size), strict=True):
                    pairs[row, cut], live[row, cut], noise[row, cut], per_volume = found
                    noises.append(per_volume)
            noise[rows, cut, 1] *= np.mean(noises)
        return [
            {"stretch": pairs[row], "stretch_live": live[row], "stretch_noise": noise[row]}
            for row in range(len(scans))
        ]

    def _drafts(
        self, parts: Sequence[tuple[Tensor, Tensor]], prior: Tensor, size: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, tuple[float, float], float]]:
        """For peers' stretches and rests: packed planes, live regions, (variance, 1 / rest), and a volume's noise."""
        centre = centre_of(reduce(add, (correlation(stretch) for stretch, _ in parts)), len(parts), prior)
        terms = [Moments.of(stretch, centre) for stretch, _ in parts]
        site = reduce(add, terms)
        for own, (stretch, rest) in zip(terms, parts, strict=True):
            draft, answer = draft_long_scan(own, site, prior), correlation(rest)
            chosen = torch.tensor(self.random.permutation(len(answer))[:size])
            planes = [draft.base.unsqueeze(3), draft.forms, draft.context, answer[None, :, :, None]]
            crop = torch.cat([each[0, chosen[:, None], chosen] for each in planes], dim=2)
            live = own.pairs.any(dim=1) & (answer.diagonal() > 0.5)
            apart = ((own.views[0] - answer).square() * own.pairs).sum() / own.pairs.sum().clamp_min(1)
            yield (
                pack(crop.permute(2, 0, 1).numpy()),
                live[chosen].numpy(),
                (float(draft.variance[0, 0]), 1 / len(rest)),
                float(apart) / (1 / len(stretch) + 1 / len(rest)),
            )

    def _prior(self) -> Reference:
        return self.by_geometry if self.random.random() < _WITHOUT_POPULATION else self.other_sites


def no_partner(regions: int) -> Features:
    """`partner_among` has the transport's residual, and then the answer."""
    return {
        "partner_weights": np.zeros((_TARGET_REGIONS, regions), np.float32),
        "partner_among": np.zeros((2, _TARGET_REGIONS, _TARGET_REGIONS), np.float32),
        "partner_live": np.zeros(_TARGET_REGIONS, bool),
        "partner_doubt": np.ones(1, np.float32),
    }


def partner(
    route: Transport, triangle: np.ndarray, usable: np.ndarray, random: np.random.Generator
) -> Features:
    """Some `usable` regions of the same recording on another atlas, with the way to them."""
    found = no_partner(route.weights.shape[1])
    chosen = random.permutation(np.flatnonzero(usable))[:_TARGET_REGIONS]
    count, squares = len(chosen), [route.residual.numpy(), unpack(triangle)]
    found["partner_weights"][:count] = route.weights.numpy()[chosen]
    found["partner_among"][:, :count, :count] = [each[np.ix_(chosen, chosen)] for each in squares]
    found["partner_live"][:count], found["partner_doubt"] = True, route.doubt.numpy()
    return found


def _cut(series: Tensor, share: float, from_end: bool) -> tuple[Tensor, Tensor]:
    """A stretch of about that share of a series, and the rest."""
    length = int(np.clip(share * len(series), FEWEST_VOLUMES, len(series) - _GAP - _SHORTEST_REST))
    if from_end:
        return series[-length:], series[: -length - _GAP]
    return series[:length], series[length + _GAP :]
