"""The membership test of a model's norms."""

from functools import partial

import numpy as np

from parcelle.connectome.correlation import unpack
from parcelle.corpus.selection import Selection
from parcelle.norms.norm import fit_norm
from parcelle.norms.norms import covariates_of
from parcelle.privacy.membership import AboutMean, Membership, Statistic
from parcelle.privacy.stored_parts import Split
from parcelle.study.recipe import PLAIN_RECIPE

NORMS = "norms"


def trace_norms(healthy: Selection, split: Split) -> list[Membership]:
    """The norms hold all the healthy people, so the test fits them again without the run's held-out ones.

    Norms of fewer people give each of them away more, so this errs on the safe side.
    """
    own = Split.of(healthy, split.scans[split.member])
    samples = {atlas: own.sample(atlas) for atlas in healthy.atlases}
    return [
        sample.test(NORMS, atlas, partial(_statistic, healthy[own.member].on(atlas), sample.scans))
        for atlas, sample in samples.items()
    ]


def _statistic(members: Selection, sample: Selection) -> Statistic:
    norm = fit_norm(members, covariates_of(members, PLAIN_RECIPE))
    departures, _ = norm.departures(norm.prepared(sample, covariates_of(sample, PLAIN_RECIPE)))
    scans = sample.read().aligned_to(norm.atlas)
    about = AboutMean(unpack(np.tanh(norm.mean)), scans.triangles, scans.present)
    return about.trace_mean(about.whiten(np.nan_to_num(departures[:, norm.measures.connections])))
