"""The search for pairs of fingerprints that are alike, among a few people or among a hundred thousand.

A pair is judged by two standards. A *match* is nearly certain to be one person, so it is reported and can refuse a
command. A *likely* pair may as well be two strangers, and is only kept on one side of a split.
"""

import math
import os
from statistics import NormalDist
from typing import IO, Any

import numpy as np
import pandas as pd

from parcelle.core.parallel import threaded_map
from parcelle.people.fingerprints import chunks, fold, norm, quantise, unit

MARGIN = 8.0
"""How far a match must stand above its rivals, in standard deviations of the similarity of strangers."""
RIVAL = 5
"""A pair is measured against each one's fifth most similar person, who shares any site or artefact."""
NEIGHBOURS = 7
"""The most pairs that are kept for one person."""

_ACROSS_ATLASES, _CLEAR, _OVERLAPPING = 5.5, 3.0, 1.75
"""Margins for people on two atlases. Another atlas blurs a recording, and blurs a relative's likeness even more."""
_LATER_VISIT, _FOLLOW_UP = 6.0, 4.0
"""Margins for new people against known ones on one atlas, who may have come back. Twins reach about 4.4."""
_LEAST_SCORE = 2.0
_FALSE_SHARE = 0.3
_SKETCH_LENGTH = 512
_SHORTLIST = 24
_SAMPLE = 1000
_FEWEST_PAIRS = 100
_TILE = 1024
_VALUES_IN_CACHE = 2**19
_MOST_SCORES = 2**21


class RowFile:
    """An int8 array [rows, length] in an open file, so that memory does not grow with the number of people."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.shape = file, (0, 0)

    def __len__(self) -> int:
        return self.shape[0]

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, np.int8).data)
        self._file.flush()
        self.shape = (len(self) + len(rows), rows.shape[1])

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        numbers = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        descriptor, length = self._file.fileno(), self.shape[1]
        content = b"".join([os.pread(descriptor, length, row * length) for row in numbers])
        return np.frombuffer(content, np.int8).reshape(-1, length)


Rows = np.ndarray | RowFile


def find_pairs(values: Rows, start: int = 0, across_atlases: bool = False) -> pd.DataFrame:
    """The pairs that are a `match` or `likely`, by their `row` and an earlier `other`, with their `cosine`.

    With a `start`, only rows from there on are paired, and only with rows before it. A pair's `score` is its
    similarity in standard deviations of strangers' similarity. A `faint` match could also be a pair of twins.
    """
    count = len(values)
    enough = count >= 3 and start < count
    pairs, spread = _candidates(values, start, across_atlases) if enough else (_table(), 1.0)
    pairs = pairs[pairs["other"] < (start or count)]
    score, margin = pairs["similarity"] / spread, pairs["margin"] / spread
    alone, clear, least = _margins(start, across_atlases)
    match = margin > alone
    # Once a tenth of the people stand out, the two sets are known to overlap, and a lower margin finds the rest.
    if start and (margin > clear).sum() >= max(min(start, count - start) / 10, 3):
        best = [score == score.groupby(pairs[end]).transform("max") for end in ("row", "other")]
        match |= (margin > least) & best[0] & best[1]
    likely = match | _discoveries(score, start * (count - start) or count * (count - 1) // 2)
    found = pairs[["row", "other"]].assign(cosine=np.tanh(pairs["similarity"]), score=score, match=match)
    found["faint"] = (margin <= MARGIN) & (not across_atlases)
    return found[likely].reset_index(drop=True)


def _margins(start: int, across_atlases: bool) -> tuple[float, float, float]:
    """The margins for a match by itself, for a sign that two sets overlap, and for a match once they do."""
    if across_atlases:
        return _ACROSS_ATLASES, _CLEAR, _OVERLAPPING
    return (_LATER_VISIT, _LATER_VISIT, _FOLLOW_UP) if start else (MARGIN,) * 3


def _discoveries(scores: pd.Series, compared: int) -> pd.Series:
    """The scores that stand out among `compared` pairs, by Benjamini and Hochberg's rule.

    The threshold falls as more pairs pass it, so it is loosest in a study of repeated visits, where a missed pair
    matters, and an ordinary study gets few pairs or none.
    """
    by_chance = (
        compared / 2 * (scores / math.sqrt(2)).map(math.erfc).astype(float)
    )  # SciPy's is slow to import.
    rank = by_chance.rank(method="max")
    # Chance alone often gives one or two pairs that pass.
    passing = by_chance[by_chance <= np.where(rank < 3, 0.02, _FALSE_SHARE * rank)]
    return by_chance <= passing.max()


def _candidates(values: Rows, start: int, across_atlases: bool) -> tuple[pd.DataFrame, float]:
    """Pairs that may be likely, with their Fisher z and its margin over their rivals, and the strangers' spread."""
    # People on one atlas are more alike than people on two, so across atlases only the other side is a fair measure.
    count, border = len(values), start if across_atlases else 0
    spread = _spread(values, border)
    # Among few people, comparing whole fingerprints is as quick as making a shortlist.
    sketches = values[:] if (count - start) * count <= _SAMPLE**2 else _sketches(values)
    rival = min(RIVAL, count // 2 + 1) - 1
    rows, faint = np.arange(start, count), _table()
    if (count - start) * count > 4 * _SAMPLE**2:
        rows, faint = _screen(values, sketches, start, spread)

    def search(chunk: slice) -> pd.DataFrame:
        others, scores = _nearest(values, sketches, rows[chunk], border)
        at, rank = np.nonzero(scores[:, :NEIGHBOURS] > _LEAST_SCORE * spread)
        partners, similarity = others[at, rank], scores[at, rank]
        margin = similarity - scores[at, rival]
        if (clear := margin > _margins(start, across_atlases)[2] * spread).any():
            theirs = similarity[clear] - _nearest(values, sketches, partners[clear], border)[1][:, rival]
            margin[clear] = np.minimum(margin[clear], theirs)
        return _table(rows[chunk][at], partners, similarity, margin)

    found = threaded_map(search, chunks(len(rows), min(128, _MOST_SCORES // count + 1)))
    pairs = pd.concat([*found, faint], ignore_index=True)
    return pairs.drop_duplicates(["row", "other"]), spread


def _screen(values: Rows, sketches: np.ndarray, start: int, spread: float) -> tuple[np.ndarray, pd.DataFrame]:
    """Among thousands: the rows from `start` on that may have a match, and the fainter pairs that were met.

    Each pair's sketches meet once, in a matrix product, and the few that stand out are checked. An index of
    neighbours would skip pairs, but faint matches are the ones that it loses.
    """
    bar = _spread(sketches) * NormalDist().inv_cdf(1 - _SHORTLIST / len(values))
    least = spread * NormalDist().inv_cdf(1 - 1 / len(values))
    suspect = np.zeros(len(values), dtype=bool)

    def screen(first: int) -> pd.DataFrame:
        block, met = unit(sketches[first : first + _TILE]), [_table()]
        for earlier in range(0, start or first + len(block), _TILE):
            rough = block @ unit(sketches[earlier : earlier + _TILE]).T
            pairs = np.column_stack(np.divmod(np.flatnonzero(rough > bar), rough.shape[1]))
            pairs += (first, earlier)
            # A crowd that shares an artefact would otherwise be checked pair by pair.
            pairs = pairs[(pairs[:, 0] > pairs[:, 1]) & ~suspect[pairs].all(axis=1)]
            similarity = np.empty(len(pairs))
            for chunk in chunks(len(pairs), _VALUES_IN_CACHE // values.shape[1]):
                one, other = (values[ends].astype(np.float32) for ends in pairs[chunk].T)
                similarity[chunk] = _fisher(np.vecdot(one, other) / (norm(one) * norm(other)))
            suspect[pairs[similarity > MARGIN * spread]] = True
            faint = (similarity > least) & (similarity <= MARGIN * spread)
            met.append(_table(pairs[faint, 0], pairs[faint, 1], similarity[faint]))
        return pd.concat(met, ignore_index=True)

    faint = pd.concat(threaded_map(screen, range(start, len(values), _TILE)), ignore_index=True)
    # Whether a pair of two suspects was skipped depends on the order of the threads, so none of them counts here.
    faint = faint[~(suspect[faint["row"]] & suspect[faint["other"]])]
    faint = faint.sort_values("similarity", ascending=False, kind="stable").groupby("row").head(NEIGHBOURS)
    return np.flatnonzero(suspect[start:]) + start, faint


def _nearest(
    values: Rows, sketches: np.ndarray, rows: np.ndarray, border: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's most similar others and their Fisher z, best first. The sketches make a shortlist of them.

    The `rows` are all on one side of any `border`. If the other side has enough people, the others are from there.
    """
    own, rough = unit(sketches[rows]), np.empty((len(rows), len(sketches)), np.float32)
    for tile in chunks(len(sketches), _TILE):
        rough[:, tile] = own @ unit(sketches[tile]).T
    rough[np.arange(len(rows)), rows] = -np.inf
    own_side = (np.arange(len(values)) < border) == (rows[0] < border)
    if (across := len(values) - own_side.sum()) >= 2 * RIVAL:
        rough[:, own_side] = -np.inf
    kept = min(_SHORTLIST, across if across >= 2 * RIVAL else len(values) - 1)
    others = np.argpartition(rough, -kept)[:, -kept:]
    cosines = np.take_along_axis(rough, others, axis=1)
    if sketches.shape != values.shape:
        for at, row in enumerate(rows):
            cosines[at] = unit(values[others[at]]) @ unit(values[row : row + 1])[0]
    order = np.argsort(-cosines, kind="stable")
    return np.take_along_axis(others, order, axis=1), _fisher(np.take_along_axis(cosines, order, axis=1))


def _sketches(values: Rows) -> np.ndarray:
    sketches = np.empty((len(values), min(_SKETCH_LENGTH, values.shape[1])), dtype=np.int8)
    for chunk in chunks(len(values)):
        sketches[chunk] = quantise(fold(values[chunk].astype(np.float32), sketches.shape[1]))
    return sketches


def _spread(values: Rows, border: int = 0) -> float:
    """The standard deviation of strangers' similarity, or of that across a `border`, unmoved by the few who match."""

    def sample(start: int, stop: int) -> np.ndarray:
        return unit(values[start : stop : -(-2 * (stop - start) // _SAMPLE)])

    if border * (len(values) - border) >= _FEWEST_PAIRS:
        scores = _fisher(sample(0, border) @ sample(border, len(values)).T)
    else:
        some = sample(0, len(values))
        scores = _fisher((some @ some.T)[np.triu_indices(len(some), k=1)])
    measured = 1.4826 * float(np.median(np.abs(scores - np.median(scores))))
    # A few people give too few pairs to trust a small figure.
    return max(measured, values.shape[1] ** -0.5, 1 / len(values))


def _table(rows: Any = (), others: Any = (), similarity: Any = (), margin: Any = 0.0) -> pd.DataFrame:
    ends = {"row": np.maximum(rows, others).astype(int), "other": np.minimum(rows, others).astype(int)}
    return pd.DataFrame(ends | {"similarity": np.asarray(similarity, float), "margin": margin})


def _fisher(cosines: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(cosines, -0.9999, 0.9999))
