"""Gradients beside BrainSpace, and tangent features beside nilearn, for each scan.

Both sides get one thread: either can be given a share of the scans on each core.
"""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.speed.timing import Row, median_ms
from parcelle.connectome.correlation import MeanConnectome, pearson
from parcelle.connectome.gradients import gradients
from parcelle.connectome.matrix_functions import TangentSpace
from parcelle.core.parallel import on_one_core
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.synthetic import Population

SCANS = 32


def complete_series(regions: int, scans: int) -> list[np.ndarray]:
    """Without dead regions, which the other libraries do not take."""
    population = Population(regions, volumes=200)
    every = (population.person(number)[1] for number in count())
    return list(islice((series for series in every if series.any(axis=0).all()), scans))


def _each(ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> list[float]:
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        took = on_one_core(partial(median_ms, {"ours": ours, "theirs": theirs}), rounds)
    return [each / SCANS for each in took.values()]


def rows(regions: int, options: Namespace) -> Iterator[Row]:
    from brainspace.gradient import GradientMaps
    from nilearn.connectome import ConnectivityMeasure

    series, present = complete_series(regions, SCANS), np.ones((SCANS, regions), bool)
    whole = np.stack([pearson(each)[0] for each in series], dtype="f4")
    template = gradients(whole.mean(axis=0)[None], present[:1], 10)[0]

    def brainspace() -> None:
        for matrix in whole:
            maps = GradientMaps(
                10, approach="dm", kernel="normalized_angle", alignment="procrustes", random_state=0
            )
            maps.fit(matrix, sparsity=0.8, reference=template, n_iter=1)

    took = _each(lambda: gradients(whole, present, 10, template), brainspace, 5)
    yield Row("Ten aligned gradients", "BrainSpace", regions, *took)

    atlas, measure = Population(regions).atlas, ConnectivityMeasure(kind="tangent", vectorize=True)

    def tangent(space: TangentSpace | None) -> np.ndarray:
        scans = Connectomes.from_series(atlas, series)
        space = space or TangentSpace(MeanConnectome(regions).add(scans.triangles, scans.present).matrix())
        return space(scans.triangles, scans.present)

    took = _each(lambda: tangent(None), lambda: measure.fit_transform(series), 3)
    yield Row("Tangent features, with their reference", "nilearn", regions, *took)
    fitted = TangentSpace(whole.mean(axis=0))
    took = _each(lambda: tangent(fitted), lambda: measure.transform(series), 5)
    yield Row("Tangent features, at a known reference", "nilearn", regions, *took)
