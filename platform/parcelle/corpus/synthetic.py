"""Synthetic cohorts with networks, individual differences, sites, head motion and a planted disorder."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from parcelle.atlases.anchors import ANCHORS, anchor_centres, landmarks, mirror_anchors
from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import built_in_candidates
from parcelle.core.errors import ParcelleError
from parcelle.core.parallel import threaded_map
from parcelle.core.storage import Location
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.shards import scans_per_block, write_shard
from parcelle.corpus.store import commit_corpus

NETWORKS = 7
_MODES = 12
_GROUP = 4
_AUTOCORRELATION = 0.5

PLACES = {
    "diagnosis": ((-44, 30, 24), (46, -60, 32), (-54, -22, -8), (36, 18, 2), (-8, -54, 30), (14, -86, 8)),
    "age": ((-38, -22, 56), (38, -22, 56), (-6, 52, 0), (6, 52, 0)),
    "sex": ((-42, -70, -8), (42, -70, -8), (-26, -60, 52), (26, -60, 52)),
}
"""For each phenotype, the points of MNI space whose shared signal it strengthens."""
_REACH = 12.0  # mm


@dataclass(frozen=True)
class Population:
    """Regions load on shared signals. People, sites and the disorder each shift the loadings.

    The anatomy and the disorder depend on `regions` alone, so that cohorts of different seeds are new
    people and new sites from one population.
    """

    regions: int
    sites: int = 4
    volumes: int = 150
    effect: float = 1.0
    seed: int = 0

    @property
    def atlas(self) -> Atlas:
        labels = (f"network{network + 1}_region{at + 1}" for at, network in enumerate(self._networks))
        return Atlas(f"synthetic{self.regions}", self.regions, tuple(labels))

    @property
    def atlases(self) -> tuple[Atlas, ...]:
        return (self.atlas,)

    @property
    def cohort(self) -> str:
        return f"synthetic-seed{self.seed}"

    @property
    def notes(self) -> dict[str, Any]:
        return {"planted_regions": [(self.atlas.labels or ())[at] for at in self.planted if self.effect]}

    @cached_property
    def planted(self) -> np.ndarray:
        """The regions that share an extra signal in patients."""
        count = max(self.regions // 10, 3)
        return np.sort(np.random.default_rng([1, self.regions]).choice(self.regions, count, replace=False))

    @cached_property
    def _networks(self) -> np.ndarray:
        return np.arange(self.regions) * NETWORKS // self.regions

    @cached_property
    def _anatomy(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean loadings [N, networks], and the modes along which people differ [modes, N, networks]."""
        random = np.random.default_rng([0, self.regions])
        own = np.eye(NETWORKS)[self._networks] * random.uniform(0.6, 1.1, (self.regions, 1))
        return own + random.normal(0, 0.15, own.shape), random.normal(0, 0.05, (_MODES, *own.shape))

    def person(self, number: int) -> tuple[dict[str, Any], np.ndarray]:
        """A person's phenotypes and [T, N] series: a function of the population and `number` alone."""
        random = np.random.default_rng([2, self.seed, number])
        site, patient = number // 2 % self.sites, number % 2 == 1
        scanner = np.random.default_rng([3, self.seed, site])
        age, motion = random.uniform(8, 70), random.lognormal(-2.0, 0.5)

        mean, modes = self._anatomy
        traits = np.r_[(age - 39) / 18, random.normal(size=_MODES - 1)]
        networks = mean + np.tensordot(traits, modes, 1) + random.normal(0, 0.1, mean.shape)
        networks += scanner.normal(0, 0.06, mean.shape)
        everywhere = scanner.uniform(0.25, 0.45) + motion + random.normal(0, 0.05, self.regions)
        disorder = np.zeros(self.regions)
        disorder[self.planted] = patient * self.effect * random.uniform(0.3, 0.9)
        loadings = np.column_stack([networks, everywhere, disorder])

        signals = random.standard_normal((self.volumes, loadings.shape[1]))
        mixed = signals @ loadings.T + random.standard_normal((self.volumes, self.regions))
        series = _recorded(mixed, random)
        return _phenotypes(site, patient, age, random.integers(2), motion), series

    def acquisition(self, number: int) -> tuple[dict[str, Any], list[np.ndarray]]:
        phenotypes, series = self.person(number)
        return phenotypes, [series]


@dataclass(frozen=True)
class HubPopulation(Population):
    """Built so that guided dropping should help: the disorder lies in the regions that guidance spares.

    Regions come in groups of four. Each half of a group follows a signal of its own, and the correlation of the two
    signals varies between people. In the first group, the hubs, whose regions are the most tightly coupled, it depends
    on the disorder. In the second it depends on sex, which guidance has no reason to spare. In all others it is random.
    Sites do not differ.
    """

    @property
    def atlas(self) -> Atlas:
        labels = (f"group{at // _GROUP + 1}_region{at + 1}" for at in range(self.regions))
        return Atlas(f"hubs{self.regions}", self.regions, tuple(labels))

    @property
    def cohort(self) -> str:
        return f"synthetic-hubs-seed{self.seed}"

    @cached_property
    def planted(self) -> np.ndarray:
        return np.arange(_GROUP)

    def person(self, number: int) -> tuple[dict[str, Any], np.ndarray]:
        random = np.random.default_rng([7, self.seed, number])
        site, patient = number // 2 % self.sites, number % 2 == 1
        age, male, motion = random.uniform(8, 70), random.integers(2), random.lognormal(-2.0, 0.5)

        group, second_half = np.arange(self.regions) // _GROUP, np.arange(self.regions) % 2
        angles = random.uniform(0, np.pi, group[-1] + 1)  # Two halves' signals correlate by the cosine.
        shifts = np.array([self.effect * (patient - 0.5), male - 0.5]).clip(-np.pi / 2, np.pi / 2)
        angles[:2] = np.pi / 2 + shifts + random.normal(0, 0.25, 2)
        turn, coupling = angles[group] * second_half, np.where(group == 0, 0.9, 0.55)

        first, second = random.standard_normal((2, self.volumes, len(angles)))[:, :, group]
        shared, own = first * np.cos(turn) + second * np.sin(turn), random.standard_normal(first.shape)
        series = _recorded(np.sqrt(coupling) * shared + np.sqrt(1 - coupling) * own, random)
        return _phenotypes(site, patient, age, male, motion), series


@dataclass(frozen=True)
class PlacedPopulation:
    """People whose signals arise at the anchors, and are read by each atlas through its overlap with them.

    The anatomy and the `PLACES` are fixed, so that cohorts of different seeds are new people and new sites
    with the same disorder.
    """

    atlases: tuple[Atlas, ...]
    sites: int = 4
    volumes: int = 150
    effect: float = 1.0
    seed: int = 0

    @property
    def cohort(self) -> str:
        return f"synthetic-mni-seed{self.seed}"

    @property
    def notes(self) -> dict[str, Any]:
        return {"planted_places": PLACES | ({} if self.effect else {"diagnosis": ()})}

    def acquisition(self, number: int) -> tuple[dict[str, Any], list[np.ndarray]]:
        """A person's phenotypes, and [T, N] series on each atlas, which do not depend on the other atlases."""
        random = np.random.default_rng([4, self.seed, number])
        site, patient = number // 2 % self.sites, number % 2 == 1
        scanner = np.random.default_rng([5, self.seed, site])
        age, male, motion = random.uniform(8, 70), random.integers(2), random.lognormal(-2.0, 0.5)

        local, networks, circuits = _brain()
        spread = random.normal(0, 0.16, networks.shape) + scanner.normal(0, 0.06, networks.shape)
        everywhere = np.full(ANCHORS, scanner.uniform(0.3, 0.4) + motion)
        strengths = np.array([0.6 * patient * self.effect, (age - 8) / 60, 0.6 * male])
        strengths += random.normal(0.6, 0.2, len(PLACES))
        loadings = np.column_stack([local, networks + local @ spread, everywhere, circuits * strengths])
        signals = random.standard_normal((self.volumes, loadings.shape[1])) @ loadings.T

        series = []
        for atlas in self.atlases:
            assert atlas.geometry
            own = np.random.default_rng([6, self.seed, number, zlib.crc32(atlas.geometry.digest.encode())])
            means = signals @ (atlas.geometry.overlap / (atlas.geometry.overlap.sum(axis=0) + 1e-9))
            series.append(_recorded(means + own.normal(0, 0.5, means.shape), own))
        return _phenotypes(site, patient, age, male, motion), series


def built_in_atlases(names: Iterable[str]) -> tuple[Atlas, ...]:
    atlases = []
    for name in dict.fromkeys(names):
        if not (geometries := built_in_candidates(name)):
            raise ParcelleError(
                f"Atlas {name!r} is not built in.", "`parcelle atlases` lists those that are."
            )
        atlases.append(Atlas(name, geometries[0].regions, geometry=geometries[0]))
    return tuple(atlases)


def write_cohort(location: Location, population: Population | PlacedPopulation, people: int) -> None:
    """Make a corpus of the population's first people, with each one's acquisition on all its atlases."""
    atlases = population.atlases
    size = scans_per_block(max(atlas.regions for atlas in atlases))

    def write(start: int) -> pd.DataFrame:
        numbers = range(start, min(start + size, people))
        phenotypes, series = zip(*map(population.acquisition, numbers), strict=True)
        subjects = [f"synthetic-{number + 1:05d}" for number in numbers]
        stored = (
            write_shard(location, [Connectomes.from_series(atlas, scans, tr=2.0)])
            for atlas, scans in zip(atlases, zip(*series, strict=True), strict=True)
        )
        return pd.concat(pd.DataFrame(phenotypes).join(each).assign(subject=subjects) for each in stored)

    index = pd.concat(threaded_map(write, range(0, people, size)), ignore_index=True)
    index = index.assign(
        scan=index["subject"] + "_" + index["atlas"], acquisition=index["subject"], cohort=population.cohort
    )
    commit_corpus(location, index, atlases, synthetic=True, notes=population.notes)


@cache
def _brain() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The anchors' loadings on local signals [256, 256], on networks [256, 9] and on the `PLACES` [256, 3]."""
    centres, (marks, marked) = anchor_centres(), landmarks()
    near = np.exp(-cdist(centres, centres) / _REACH)
    local = near + 0.4 * near[mirror_anchors()]
    networks = 0.6 * np.eye(marked.max() + 1)[marked[cdist(centres, marks).argmin(axis=1)]]
    circuits = [
        np.exp(-np.square(cdist(centres, points).min(axis=1) / _REACH) / 2) for points in PLACES.values()
    ]
    return local / np.linalg.norm(local, axis=1, keepdims=True), networks, np.column_stack(circuits)


def _recorded(signals: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[T, N] signals as a scanner gives them: slow, and now and then with a region outside the field of view."""
    series = lfilter([1.0], [1.0, -_AUTOCORRELATION], signals, axis=0)
    if random.random() < 0.05 and series.shape[1] > 8:
        series[:, random.integers(series.shape[1])] = 0
    return series


def _phenotypes(
    site: int, patient: bool, age: float, male: np.integer | int, motion: float
) -> dict[str, Any]:
    return {
        "site": f"site{site + 1}",
        "diagnosis": "patient" if patient else "control",
        "age": round(age, 1),
        "sex": "FM"[male],
        "motion": round(motion, 4),
    }
