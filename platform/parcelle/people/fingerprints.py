"""Connectome fingerprints: what sets a person's connectome apart, and the search for two that match."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from statistics import NormalDist

import numpy as np
import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.matrix_functions import TangentSpace
from parcelle.core.parallel import threaded_map
from parcelle.corpus.columns import sites_of
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection
from parcelle.people.row_file import RowFile

Rows = np.ndarray | RowFile

LENGTH = 4096
"""Bytes in a fingerprint. Folding the connections into these blurs a cosine by 1/64."""
MARGIN = 8.0
"""How far a match must stand above its rivals, in standard deviations of the similarity of strangers."""
RIVAL = 5
"""A pair is measured against each one's fifth most similar person, who shares any site or artefact."""

_SKETCH_LENGTH = 512
_SHORTLIST = 24
_SAMPLE = 1000
_CHUNK = 128
_TILE = 1024
_PAIRS_IN_CACHE = 24
_MOST_SCORES = 2**21
_STEPS_PER_DEVIATION = 24


def reference_of(scans: Selection, atlas: Atlas) -> np.ndarray:
    """Where the tangent space lies, [N, N]. Only fingerprints with one reference can be compared."""
    return mean_connectome(replace(scans, scans=scans.scans.iloc[:: -(-len(scans) // _SAMPLE)]), atlas)


def take_fingerprints(scans: Selection, atlas: Atlas, reference: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The people, and each one's mean tangent matrix, less their site's, folded: int8 [people, ≤ LENGTH]."""
    tangent = TangentSpace(reference)
    owners, people = pd.factorize(scans.scans["person"])
    length = min(LENGTH, atlas.regions * (atlas.regions - 1) // 2)

    def take(piece: Selection) -> np.ndarray:
        sums = np.zeros((piece.scans["_owner"].max() + 1, length), dtype=np.float32)
        for block in piece.blocks():
            read = block.read().aligned_to(atlas)
            folded = _fold(_scramble(tangent(read.triangles, read.present)), length)
            np.add.at(sums, block.scans["_owner"].to_numpy(), _unit(folded))
        return _quantise(sums)

    groups = scans.scans.assign(_owner=owners % _CHUNK).groupby(owners // _CHUNK)
    taken = scans.map("Fingerprints", take, (replace(scans, scans=rows) for _, rows in groups))
    values = np.empty((len(people), length), dtype=np.int8)
    for chunk, (_, some) in zip(_chunks(len(people)), taken, strict=True):
        values[chunk] = some
    _centre(values, scans.scans.drop_duplicates("person"))
    return list(people), values


def find_matches(values: Rows, start: int = 0) -> Iterator[tuple[int, int, float]]:
    """Each fingerprint from row `start` on that matches another: its row, the other's, and their cosine."""
    count = len(values)
    if count < 3:
        return
    sketches = np.empty((count, min(_SKETCH_LENGTH, values.shape[1])), dtype=np.int8)
    for chunk in _chunks(count):
        sketches[chunk] = _quantise(_fold(values[chunk].astype(np.float32), sketches.shape[1]))
    needed = MARGIN * _spread(values)
    rival = min(RIVAL, count // 2 + 1) - 1
    suspects = _suspects(values, sketches, start, needed) if count > 2 * _SAMPLE else np.arange(start, count)

    def search(chunk: slice) -> list[tuple[int, int, float]]:
        rows = suspects[chunk]
        others, scores = _nearest(values, sketches, rows)
        at, rank = np.nonzero(scores - scores[:, [rival]] > needed)
        partners, scores = others[at, rank], scores[at, rank]
        mutual = scores - _nearest(values, sketches, partners)[1][:, rival] > needed
        found = rows[at][mutual], partners[mutual], np.tanh(scores[mutual])
        return list(zip(*(column.tolist() for column in found), strict=True))

    for matches in threaded_map(search, _chunks(len(suspects), min(_CHUNK, _MOST_SCORES // count + 1))):
        yield from matches


def _suspects(values: Rows, sketches: np.ndarray, start: int, needed: float) -> np.ndarray:
    """The rows from `start` on that are more similar to another than `needed`. Among thousands, no others can match.

    Each pair's sketches meet once, in a matrix product, and the few that stand out are checked. An index of
    neighbours would skip pairs, but faint matches are the ones that it loses.
    """
    bar = _spread(sketches) * NormalDist().inv_cdf(1 - _SHORTLIST / len(values))
    suspect = np.zeros(len(values), dtype=bool)

    def screen(first: int) -> None:
        block = _unit(sketches[first : first + _TILE])
        for earlier in range(0, first + len(block), _TILE):
            rough = block @ _unit(sketches[earlier : earlier + _TILE]).T
            pairs = np.column_stack(np.divmod(np.flatnonzero(rough > bar), rough.shape[1]))
            pairs += (first, earlier)
            # A crowd that shares an artefact would otherwise be checked pair by pair.
            pairs = pairs[(pairs[:, 0] > pairs[:, 1]) & ~suspect[pairs].all(axis=1)]
            for some in (pairs[chunk] for chunk in _chunks(len(pairs), _PAIRS_IN_CACHE)):
                one, other = (values[ends].astype(np.float32) for ends in some.T)
                cosines = np.vecdot(one, other) / (_length(one) * _length(other))
                suspect[some[_fisher(cosines) > needed]] = True

    list(threaded_map(screen, range(start, len(values), _TILE)))
    return np.flatnonzero(suspect[start:]) + start


def _nearest(values: Rows, sketches: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shortlist on the sketches, then check: each row's most similar others, and their Fisher z, best first."""
    own, rough = _unit(sketches[rows]), np.empty((len(rows), len(sketches)), np.float32)
    for tile in _chunks(len(sketches), _TILE):
        rough[:, tile] = own @ _unit(sketches[tile]).T
    rough[np.arange(len(rows)), rows] = -np.inf
    kept = min(_SHORTLIST, len(values) - 1)
    others, cosines = np.empty((len(rows), kept), dtype=int), np.empty((len(rows), kept))
    for at, row in enumerate(rows):
        shortlist = np.argpartition(rough[at], -kept)[-kept:]
        checked = _unit(values[shortlist]) @ _unit(values[row : row + 1])[0]
        order = np.argsort(-checked)
        others[at], cosines[at] = shortlist[order], checked[order]
    return others, _fisher(cosines)


def _spread(values: Rows) -> float:
    """The standard deviation of strangers' similarity, unmoved by the few pairs who are no strangers."""
    sample = _unit(values[:: -(-len(values) // _SAMPLE)])
    scores = _fisher((sample @ sample.T)[np.triu_indices(len(sample), k=1)])
    measured = 1.4826 * float(np.median(np.abs(scores - np.median(scores))))
    # A few people give too few pairs to trust a small figure.
    return max(measured, values.shape[1] ** -0.5, 1 / len(values))


def _centre(values: np.ndarray, people: pd.DataFrame) -> None:
    """Take out, in place, what a cohort's site shares: its scanner and its pipeline."""
    sites = sites_of(people)
    for rows in sites.groupby(list(sites)).indices.values():
        parts = [rows[chunk] for chunk in _chunks(len(rows))]
        # Divide by n + 1, or a site's only person would be centred to zero.
        mean = sum(values[part].sum(axis=0) for part in parts) / (len(rows) + 1)
        for part in parts:
            values[part] = _quantise(values[part] - mean)


@cache
def _shuffle(edges: int) -> tuple[np.ndarray, np.ndarray]:
    # Saved fingerprints depend on these numbers, and NumPy promises never to change RandomState's.
    random = np.random.RandomState(0)
    return random.permutation(edges), random.choice([-1, 1], edges).astype(np.float32)


def _scramble(features: np.ndarray) -> np.ndarray:
    order, signs = _shuffle(features.shape[1])
    return np.take(features, order, axis=1) * signs


def _fold(features: np.ndarray, length: int) -> np.ndarray:
    """A count sketch of scrambled features, which keeps inner products in expectation: [B, E] -> [B, length]."""
    padded = np.pad(features, ((0, 0), (0, -features.shape[1] % length)))
    return padded.reshape(len(features), -1, length).sum(axis=1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / _length(vectors)[..., None]


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-6)


def _quantise(vectors: np.ndarray) -> np.ndarray:
    scaled = _unit(vectors) * (_STEPS_PER_DEVIATION * vectors.shape[1] ** 0.5)
    return np.clip(np.rint(scaled), -127, 127).astype(np.int8)


def _fisher(cosines: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(cosines, -0.9999, 0.9999))


def _chunks(count: int, size: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
