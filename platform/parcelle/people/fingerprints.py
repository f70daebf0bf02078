"""Connectome fingerprints: a few thousand bytes that say what sets one person's connectome apart.

A fingerprint is the person's mean tangent matrix less their site's, compressed by a count sketch. If the atlas has
geometry, the same is done on the anchors, where it can be compared with a fingerprint from any other such atlas.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import pack, unpack
from parcelle.core.cache import Cache
from parcelle.core.parallel import by_rows
from parcelle.corpus.columns import sites_of
from parcelle.corpus.means import mean_connectome, tangent_of
from parcelle.corpus.selection import Selection

LENGTH = 4096
"""Bytes in a fingerprint. Folding the connections into these blurs a cosine by 1/64."""
PEOPLE_PER_PART = 4_000

_SAMPLE = 1000
_CHUNK = 128
_STEPS_PER_DEVIATION = 24


@dataclass(frozen=True)
class Fingerprints:
    """Some people's fingerprints from one atlas."""

    atlas: Atlas
    reference: np.ndarray
    """[N, N]: the mean scan at which the tangent space lies. `values` can only be compared at one reference."""
    people: np.ndarray
    values: np.ndarray
    """[people, ≤ LENGTH] int8."""
    on_anchors: np.ndarray | None = None
    """[people, LENGTH] int8."""

    def __getitem__(self, rows: np.ndarray) -> "Fingerprints":
        on_anchors = None if self.on_anchors is None else self.on_anchors[rows]
        return replace(self, people=self.people[rows], values=self.values[rows], on_anchors=on_anchors)

    @staticmethod
    def join(parts: "list[Fingerprints]") -> "Fingerprints":
        on_anchors = [each.on_anchors for each in parts if each.on_anchors is not None]
        return replace(
            parts[0],
            people=np.concatenate([each.people for each in parts]),
            values=np.concatenate([each.values for each in parts]),
            on_anchors=np.concatenate(on_anchors) if on_anchors else None,
        )


def fingerprints_by_atlas(scans: Selection) -> Iterator[Iterator[Fingerprints]]:
    """The parts of `take_fingerprints` for each atlas, the finest first."""
    anchored = atlases_for_anchors(scans)
    for atlas, own in finest_first(scans):
        yield take_fingerprints(own, atlas, reference_of(own, atlas), atlas in anchored)


def finest_first(scans: Selection) -> list[tuple[Atlas, Selection]]:
    """The scans on each atlas. Finer atlases tell people apart better."""
    return sorted(scans.by_atlas(), key=lambda each: -each[0].regions)


def atlases_for_anchors(scans: Selection) -> list[Atlas]:
    """The atlases from which to take fingerprints on the anchors: each person's finest one with geometry."""
    atlases, covered = [], set[str]()
    for atlas, own in finest_first(scans):
        if atlas.trusted_geometry and not covered.issuperset(own.scans["person"]):
            atlases.append(atlas)
            covered.update(own.scans["person"])
    return atlases


def reference_of(scans: Selection, atlas: Atlas) -> np.ndarray:
    """The mean of a sample of the scans, or any reference at which the command takes their features anyway: [N, N]."""
    if (shared := scans.tangents.mean_on(atlas)) is not None:
        return shared
    return mean_connectome(replace(scans, scans=scans.scans.iloc[:: -(-len(scans) // _SAMPLE)]), atlas)


def carried_reference(known: Fingerprints, atlas: Atlas) -> np.ndarray:
    """The reference of `known`, moved through the anchors to another atlas, for scans too few to give their own."""
    assert known.atlas.geometry and atlas.geometry
    across = atlas.geometry.projection.T @ known.atlas.geometry.projection
    return across @ (known.reference - np.eye(known.atlas.regions)) @ across.T + np.eye(atlas.regions)


def take_fingerprints(
    scans: Selection, atlas: Atlas, reference: np.ndarray, on_anchors: bool = False
) -> Iterator[Fingerprints]:
    """The fingerprints of scans on one atlas, in parts, so that memory does not grow with their number.

    Those of a corpus are cached, since the search for duplicates and a model's record need the same ones.
    """
    sites = sites_of(scans.scans)
    # In order of site, so that few sites are centred in two parts.
    everyone = scans.scans["person"][sites.sort_values(list(sites), kind="stable").index].unique()
    parts = [
        scans[scans.scans["person"].isin(everyone[some])] for some in chunks(len(everyone), PEOPLE_PER_PART)
    ]

    def make(places: Sequence[int]) -> Iterator[list[np.ndarray]]:
        if places:
            yield from _take(scans, [parts[at] for at in places], atlas, reference, on_anchors)

    if scans.sources:
        cache = Cache.of("fingerprints").within(atlas.to_json(), reference, on_anchors)
        taken = cache.get_each(
            [(part.fingerprint, sites_of(part.scans).values.tolist()) for part in parts], make
        )
    else:
        taken = make(range(len(parts)))
    for part, values in zip(parts, taken, strict=True):
        yield Fingerprints(atlas, reference, part.scans["person"].drop_duplicates().to_numpy(object), *values)


def _take(
    scans: Selection, parts: list[Selection], atlas: Atlas, reference: np.ndarray, on_anchors: bool
) -> Iterator[list[np.ndarray]]:
    """For each part, its people's fingerprints on the atlas and, if asked for, on the anchors. It is one pass."""
    tangent = tangent_of(scans, atlas, reference)
    projection = atlas.geometry.projection if on_anchors and atlas.geometry else None
    lengths = [min(LENGTH, atlas.regions * (atlas.regions - 1) // 2), *[LENGTH] * (projection is not None)]

    def take(piece: Selection) -> list[np.ndarray]:
        sums = [np.zeros((piece.scans["_owner"].max() + 1, length), dtype=np.float32) for length in lengths]
        for block in piece.blocks():
            features = tangent(block)
            sketches = [_sketch(features, lengths[0])]
            if projection is not None:
                sketches.append(by_rows(partial(_sketch_on_anchors, projection), features))
            owned = block.scans["_owner"].to_numpy() == np.arange(len(sums[0]))[:, None]
            for total, rows in zip(sums, sketches, strict=True):
                total += owned @ rows
        return [quantise(each) for each in sums]

    def pieces(part: Selection) -> Iterator[Selection]:
        owners = pd.factorize(part.scans["person"])[0]
        by_chunk = part.scans.assign(_owner=owners % _CHUNK).groupby(owners // _CHUNK)
        return (replace(scans, scans=rows) for _, rows in by_chunk)

    taken = scans.map("Fingerprints", take, (piece for part in parts for piece in pieces(part)))
    for part in parts:
        people = part.scans.drop_duplicates("person")
        spaces = [np.empty((len(people), length), dtype=np.int8) for length in lengths]
        for chunk in chunks(len(people)):
            for values, rows in zip(spaces, next(taken)[1], strict=True):
                values[chunk] = rows
        if part is parts[-1]:
            next(taken, None)  # End the pass, which holds BLAS to one thread.
        for values in spaces:
            _centre(values, people)
        yield spaces


def _centre(values: np.ndarray, people: pd.DataFrame) -> None:
    """Subtract, in place, what a cohort's site shares: its scanner and its pipeline."""
    sites = sites_of(people)
    for rows in sites.groupby(list(sites)).indices.values():
        parts = [rows[chunk] for chunk in chunks(len(rows))]
        # Divide by n + 1, or a site's only person would be centred to zero.
        mean = sum(values[part].sum(axis=0) for part in parts) / (len(rows) + 1)
        for part in parts:
            values[part] = quantise(values[part] - mean)


def _sketch(features: np.ndarray, length: int) -> np.ndarray:
    """A count sketch at unit length, which keeps cosines in expectation: [B, E] -> [B, length]."""
    order, signs = _shuffle(features.shape[1])
    return unit(fold(features.take(order, axis=1) * signs, length))


def _sketch_on_anchors(projection: np.ndarray, features: np.ndarray) -> np.ndarray:
    placed = (projection @ unpack(features[some], 0.0) @ projection.T for some in chunks(len(features), 4))
    return np.concatenate([_sketch(pack(each), LENGTH) for each in placed])


@cache
def _shuffle(edges: int) -> tuple[np.ndarray, np.ndarray]:
    # Saved fingerprints depend on these numbers, and NumPy promises never to change RandomState's.
    random = np.random.RandomState(0)
    return random.permutation(edges), random.choice([-1, 1], edges).astype(np.float32)


def fold(features: np.ndarray, length: int) -> np.ndarray:
    """Sum features that are in random order, with random signs, into fewer: [B, E] -> [B, length]."""
    whole = features.shape[1] // length * length
    folded = features[:, :whole].reshape(len(features), -1, length).sum(axis=1)
    folded[:, : features.shape[1] - whole] += features[:, whole:]
    return folded


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / norm(vectors)[..., None]


def norm(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-6)


def quantise(vectors: np.ndarray) -> np.ndarray:
    scaled = unit(vectors) * (_STEPS_PER_DEVIATION * vectors.shape[1] ** 0.5)
    return np.clip(np.rint(scaled), -127, 127).astype(np.int8)


def chunks(count: int, size: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
