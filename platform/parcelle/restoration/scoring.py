"""Trials of restoration on scans whose answer is known, and the linear references for each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from parcelle.connectome.correlation import pack, pearson, present_pairs, unpack
from parcelle.corpus.connectomes import Connectomes
from parcelle.models.backbone import Backbone
from parcelle.models.restorer.inputs import tally_of
from parcelle.restoration.estimates import Estimates, Estimator

HIDDEN_SHARE = 0.1
LOCAL_SCANS = 20
_RIDGES = (0.01, 0.05, 0.2, 0.6)
GAP = 5
"""Volumes dropped on each side of the cut between two halves."""


def hide_regions(scans: Connectomes, likeness: np.ndarray) -> Connectomes:
    """Each scan without a tenth of its regions: a random one, and those most like it in [N, N] `likeness`.

    The choice depends on the scan alone, so every model meets the same trial.
    """
    present = scans.present.copy()
    for live, digest in zip(present, scans.digests(), strict=True):
        first = np.random.default_rng(int(digest, 16)).choice(np.flatnonzero(live))
        live[np.argsort(-likeness[first])[: max(round(HIDDEN_SHARE * len(live)), 1)]] = False
    return replace(
        scans, triangles=scans.triangles * present_pairs(present), present=present, series=[None] * len(scans)
    )


def hidden_connections(whole: Connectomes, holed: Connectomes) -> np.ndarray:
    """[B, E] bool: those between a hidden region and one that was left."""
    return (
        present_pairs(whole.present)
        & ~present_pairs(holed.present)
        & ~present_pairs(whole.present & ~holed.present)
    )


def fill_each(backbone: Backbone, holed: Connectomes, local: Connectomes | None) -> list[Estimates]:
    """Each scan, restored with no other scans at hand than the `local` ones."""
    estimator = Estimator.of(backbone, holed.atlas, [tally_of(local or holed.take([0]))])
    site = local and estimator.survey(lambda _: [local])

    def fill(scan: Connectomes) -> Estimates:
        own = estimator.survey(lambda _: [scan])
        both = site + own if site else own
        return replace(estimator, at_hand=both.tally).restore(scan, both)

    return [fill(holed.take([row])) for row in range(len(holed))]


def regress_hidden(holed: Connectomes, mean: np.ndarray, ridge: float) -> np.ndarray:
    """The linear reference: hidden regions' connections to the rest, by ridge regression under a mean scan: [B, E]."""
    filled = unpack(holed.triangles)
    for matrix, live in zip(filled, holed.present, strict=True):
        rest, cross = np.ix_(live, live), np.ix_(live, ~live)
        matrix[cross] = matrix[rest] @ np.linalg.solve(mean[rest] + ridge * np.eye(live.sum()), mean[cross])
        matrix[np.ix_(~live, live)] = matrix[cross].T
    return pack(filled)


def best_regression(whole: Connectomes, holed: Connectomes, mean: np.ndarray) -> np.ndarray:
    """`regress_hidden` with the ridge that suits the answers best, which flatters it."""
    scored = hidden_connections(whole, holed)
    found = (regress_hidden(holed, mean, ridge) for ridge in _RIDGES)
    return min(found, key=lambda each: squared_errors(each, whole.triangles, scored).mean())


def halves(scans: Connectomes) -> tuple[Connectomes, Connectomes]:
    """The start and the end of each series, of one length."""
    series = [each for each in scans.series if each is not None]
    first = Connectomes.from_series(scans.atlas, [each[: len(each) // 2 - GAP] for each in series])
    return first, Connectomes.from_series(scans.atlas, [each[GAP - len(each) // 2 :] for each in series])


def three_views(scans: Connectomes) -> np.ndarray:
    """Pearson's r of the series, of its volumes at unit length, and of its differences: [3, B, E]."""
    found = []
    for series in (np.asarray(each, float) for each in scans.series):
        views = (
            series,
            series / np.linalg.norm(series, axis=1, keepdims=True).clip(1e-9),
            np.diff(series, axis=0),
        )
        found.append([pack(pearson(each)[0]).astype("f4") for each in views])
    return np.stack(found, axis=1)


def shrink_to_answers(views: np.ndarray, answers: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """The linear reference, with its weights fitted to the `answers` themselves, which flatters it."""
    return shrink_by(best_weights(views, answers, scored), views, scored)


def shrink_by(weights: np.ndarray, views: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """The other scans' mean, plus the [V, B, E] views' departures from theirs in [V] `weights`: -> [B, E]."""
    means = _means_of_others(views, scored)
    return means[0] + np.tensordot(weights.astype("f4"), views - means, 1)


def best_weights(views: np.ndarray, answers: np.ndarray, scored: np.ndarray) -> np.ndarray:
    means = _means_of_others(views, scored)
    departures = (views - means)[:, scored].astype(float)
    return np.linalg.solve(departures @ departures.T, departures @ (answers - means[0])[scored])


def _means_of_others(views: np.ndarray, scored: np.ndarray) -> np.ndarray:
    return ((views * scored).sum(axis=1, keepdims=True) - views * scored) / (
        scored.sum(axis=0) - scored
    ).clip(1)


def squared_errors(estimates: np.ndarray, answers: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Each scan's mean, over its `scored` connections: [B, E] -> [B]."""
    return ((estimates - answers) ** 2 * scored).sum(axis=1) / scored.sum(axis=1).clip(1)


def personal_correlations(estimates: np.ndarray, answers: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """[B, B]: how one person's estimated departure from the site's mean goes with another's true one."""

    def departures(values: np.ndarray) -> np.ndarray:
        values = (values - (values * scored).sum(axis=0) / scored.sum(axis=0).clip(1)) * scored
        values = (
            values - values.sum(axis=1, keepdims=True) / scored.sum(axis=1, keepdims=True).clip(1)
        ) * scored
        return values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-12)

    return departures(estimates) @ departures(answers).T


def joined(results: Sequence[Estimates]) -> Estimates:
    scans, *described = zip(*results, strict=True)
    return Estimates(Connectomes.concatenate(scans), *map(np.concatenate, described))
