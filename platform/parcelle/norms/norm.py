"""The norm of one atlas: each connection's mean and spread in healthy people, and how far sites differ.

A scan's Fisher z is the mean, plus the effects of its covariates, plus its site's offset, plus a personal part. The
variance of that part is a figure for the measure times a scale for the scan, which follows its covariates and length.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import pack, unpack
from parcelle.corpus.moments import Moments, summed_by
from parcelle.corpus.selection import Selection
from parcelle.norms.covariates import Covariates
from parcelle.norms.measures import Measures, fisher_z, sampling_noise

_LEAST_PERSONAL = 0.2
"""The share of a connection's variance that remains however long a scan is."""
_USUAL_NOISE = 0.4
"""The share of it that is sampling noise, as in ABIDE, for norms from matrices that do not say."""
_USUAL_BETWEEN = 0.1
"""The variance between sites over that within them, as in ABIDE, for norms from one site."""
_SITE_PRIOR = 10
"""How many sites the mean of that ratio counts for, against a connection's own."""
_USUAL_VOLUMES_PER_SAMPLE = 3.0
_SPREAD_PENALTY = 30.0
_ARRAYS = ("mean", "effects", "variance", "between", "spread_effects")


@dataclass(frozen=True)
class Lengths:
    """How a scan's length sets its variance."""

    personal: float
    """The variance of a connection in an endless scan."""
    usual_noise: float
    """What sampling adds to it in the norms' scans."""
    volumes_per_sample: float

    def noise(self, measured: np.ndarray, volumes: np.ndarray) -> np.ndarray:
        """Each scan's sampling noise: as `measured` from its series, or else from its volumes, or else the usual."""
        noise = np.where(np.isnan(measured), self.volumes_per_sample / volumes, measured)
        return np.where(np.isnan(noise), self.usual_noise, noise)

    def scales(self, noise: np.ndarray) -> np.ndarray:
        return (self.personal + noise) / (self.personal + self.usual_noise)


@dataclass(frozen=True)
class Norm:
    atlas: Atlas
    source: str
    """The name of the atlas that it was fitted on."""
    people: int
    sites: int
    covariates: Covariates
    lengths: Lengths
    mean: np.ndarray
    """[E] Fisher z."""
    effects: np.ndarray
    """[P, E]: of the covariates on the mean."""
    variance: np.ndarray
    """[F]: of each measure within a site."""
    between: np.ndarray
    """[E]: the variance between sites."""
    spread_effects: np.ndarray
    """[P]: of the covariates on the logarithm of a scan's scale."""

    @cached_property
    def measures(self) -> Measures:
        return Measures(self.atlas, self.mean)

    def prepared(self, scans: Selection, people: pd.DataFrame) -> Selection:
        """The scans with what `departures` needs of their covariates, which are in `people`."""
        return scans.assign(_covariates=list(self.covariates(people.loc[scans.scans.index])))

    def departures(self, block: Selection) -> tuple[np.ndarray, np.ndarray]:
        """A prepared block's measures less the norm's [B, F], and each scan's relative variance [B]."""
        scans, covariates = block.read(series=True).aligned_to(self.atlas), _covariates(block)
        noise = self.lengths.noise(sampling_noise(scans), block.scans["volumes"].to_numpy(float))
        departures = fisher_z(scans, noise) - self.mean - covariates.astype(np.float32) @ self.effects
        return self.measures(departures), self.lengths.scales(noise) * np.exp(
            covariates @ self.spread_effects
        )

    def moments(self, block: Selection) -> tuple[Moments]:
        """The sums of a prepared block's departures, with each scan counted for its `_share` of a person."""
        return (Moments.of(*self.departures(block), block.scans["_share"].to_numpy()),)

    def carried(self, atlas: Atlas, weights: np.ndarray) -> "Norm":
        """On another atlas, each of whose regions is a mix of ours by [N', N] `weights`.

        Larger regions have stronger connections. A site's controls correct that, as they do another pipeline.
        """
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)

        def mixed(values: np.ndarray) -> np.ndarray:
            return pack(weights @ unpack(values, diagonal=0) @ weights.T)

        total, own = mixed(np.ones_like(self.mean)), self.measures
        variances = [
            mixed(self.variance[own.connections]) / total,
            weights @ self.variance[own.regions],
            self.variance[own.networks],
        ]
        return replace(
            self,
            atlas=atlas,
            mean=mixed(self.mean) / total,
            effects=mixed(self.effects) / total
            if len(self.effects)
            else np.zeros((0, len(total)), np.float32),
            variance=np.concatenate(variances),
            between=mixed(self.between) / total,
        )

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {
            "atlas": self.atlas.to_json(),
            "people": self.people,
            "sites": self.sites,
            "covariates": self.covariates.to_json(),
            "lengths": vars(self.lengths),
        }
        return settings, {name: getattr(self, name) for name in _ARRAYS}

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(
            Atlas.from_json(settings["atlas"]),
            settings["atlas"]["name"],
            settings["people"],
            settings["sites"],
            Covariates.from_json(settings["covariates"]),
            Lengths(**settings["lengths"]),
            *(arrays[name] for name in _ARRAYS),
        )


def fit_norm(scans: Selection, people: pd.DataFrame) -> Norm:
    """From healthy scans on one atlas, with their site's `_batch`, their `_group`, and covariates in `people`.

    Each pass holds one site's sums at a time. Effects are fitted within sites, so that a scanner is never taken
    for an age.
    """
    (atlas,), scans = scans.atlases.values(), with_shares(scans)
    covariates, table = Covariates.fit(people), scans.scans
    design, shares = pd.DataFrame(covariates(people.loc[table.index]), table.index), table["_share"]
    site_design = (
        design.mul(shares, axis=0).groupby(table["_batch"]).sum().div(_people_by_site(scans), axis=0)
    )
    within = (design - site_design.loc[table["_batch"]].to_numpy()).to_numpy()
    scans = scans.assign(_covariates=list(within))
    gram = within.T @ (within * shares.to_numpy()[:, None])

    means, products, squares, freedom, measured = {}, 0.0, 0.0, 0.0, []
    for site, (moments, own, of_missing, noise) in summed_by(scans, "_batch", "Norms", _sums):
        means[site] = moments.mean.astype(np.float32)
        # A missing value stands at its site's mean.
        products += own + of_missing * np.nan_to_num(moments.mean)
        squares += np.nan_to_num(moments.squares)
        freedom += (moments.people - 1).clip(0)
        measured += noise
    variance = _filled(squares / np.where(freedom > 0, freedom, np.nan))
    effects = _shrunk_effects(gram, np.asarray(products), variance)
    offsets = np.array(list(means.values())) - site_design.loc[list(means)].to_numpy(np.float32) @ effects
    mean, between = _across_sites(offsets, _people_by_site(scans)[list(means)].to_numpy(), variance)
    lengths = _lengths(pd.DataFrame(measured, columns=["noise", "volumes"]), float(variance.mean()))
    counts = table["person"].nunique(), len(means)
    norm = Norm(
        atlas,
        atlas.name,
        *counts,
        covariates,
        lengths,
        mean,
        effects,
        variance,
        between,
        np.zeros(len(effects)),
    )
    return _with_spread(norm, norm.prepared(scans, people), within, gram)


def _sums(block: Selection) -> tuple[Moments, np.ndarray, np.ndarray, list[tuple[float, float]]]:
    """The moments of Fisher z, the covariates' products with it and with its gaps, and each scan's length."""
    scans, shares = block.read(series=True), block.scans["_share"].to_numpy()
    noise = sampling_noise(scans)
    values, weighted = fisher_z(scans, np.nan_to_num(noise)), (_covariates(block) * shares[:, None]).T
    return (
        Moments.of(values, np.ones(len(block)), shares),
        weighted @ np.nan_to_num(values),
        weighted @ np.isnan(values),
        list(zip(noise, block.scans["volumes"].to_numpy(float), strict=True)),
    )


def _shrunk_effects(gram: np.ndarray, products: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """[P, E]: least squares, shrunk by how much of each effect stands above its error over all connections."""
    values, axes = np.linalg.eigh(gram)
    whiten = axes[:, values > 1e-3] / np.sqrt(values[values > 1e-3])
    scores = whiten.T @ products  # Without an effect, each is independent noise of a connection's variance.
    power, turn = np.linalg.eigh(scores / variance @ scores.T / len(variance))
    return (whiten @ (turn * (1 - 1 / power.clip(1))) @ turn.T @ scores).astype(np.float32)


def _across_sites(
    offsets: np.ndarray, sizes: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of [sites, E] site means, and their variance beyond what their `sizes` explain."""
    sites = Moments.of(offsets, _USUAL_BETWEEN + 1 / sizes, np.ones(len(sizes)))
    freedom = (sites.people - 1).clip(0)
    # The weights expect `_USUAL_BETWEEN`, under which the squares would be `freedom` times the variance.
    excess = np.nan_to_num((sites.squares / variance - freedom) * sites.people / sites.weight)
    usual = max(_USUAL_BETWEEN + excess.sum() / max(freedom.sum(), 1), _USUAL_BETWEEN / 4)
    ratio = (_SITE_PRIOR * usual + (freedom * _USUAL_BETWEEN + excess).clip(0)) / (_SITE_PRIOR + freedom)
    return _filled(sites.mean), (ratio * variance).astype(np.float32)


def _lengths(scans: pd.DataFrame, variance: float) -> Lengths:
    per_sample = (scans["noise"] * scans["volumes"]).mean()
    per_sample = _USUAL_VOLUMES_PER_SAMPLE if np.isnan(per_sample) else float(per_sample)
    noise = scans["noise"].fillna(per_sample / scans["volumes"]).mean()
    noise = _USUAL_NOISE * variance if np.isnan(noise) else float(noise)
    return Lengths(max(variance - noise, _LEAST_PERSONAL * variance), noise, per_sample)


def _with_spread(norm: Norm, scans: Selection, within: np.ndarray, gram: np.ndarray) -> Norm:
    """With each measure's variance about the fitted mean, and the effects of the covariates on a scan's scale."""
    offsets, squares, freedom, edges = {}, 0.0, 0.0, norm.measures.connections
    for site, (total,) in summed_by(scans, "_batch", "Norms: spread", norm.moments):
        offsets[site] = total.mean[edges].astype(np.float32)
        squares += np.nan_to_num(total.squares)
        freedom += (total.people - 1).clip(0)
    variance = squares / np.where(freedom > 0, freedom, np.nan)
    levels = edges, norm.measures.regions, norm.measures.networks
    variance = np.concatenate([_filled(variance[level]) for level in levels])

    def sizes(block: Selection) -> np.ndarray:
        departures, scales = norm.departures(block)
        personal = departures[:, edges] - np.array([offsets[site] for site in block.scans["_batch"]])
        return np.nanmean(np.square(personal) / variance[edges], axis=1) / scales

    table = scans.scans
    logs = pd.Series(np.concatenate([each for _, each in scans.map("Norms: scale", sizes)]), table.index)
    logs = np.log(logs.clip(1e-6)) * table["_share"]
    effects = np.linalg.solve(gram + _SPREAD_PENALTY * np.eye(len(gram)), within.T @ logs.to_numpy())
    return replace(norm, variance=variance, spread_effects=effects)


def with_shares(scans: Selection) -> Selection:
    """With each scan's `_share`: a `_group`'s scans at one site count as one independent person between them."""
    return scans.assign(_share=1 / scans.scans.groupby(["_batch", "_group"])["_group"].transform("size"))


def _people_by_site(scans: Selection) -> pd.Series:
    return scans.scans.groupby("_batch")["_share"].sum()


def _covariates(block: Selection) -> np.ndarray:
    return np.array(block.scans["_covariates"].tolist())


def _filled(values: np.ndarray) -> np.ndarray:
    """As float32, with the mean of the others for a measure that too few scans have."""
    known = np.isfinite(values)
    return np.where(known, values, values[known].mean() if known.any() else 1).astype(np.float32)
