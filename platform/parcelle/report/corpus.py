"""The page of `parcelle inspect`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from parcelle.atlases.fit import LEAST_FIT
from parcelle.inspection.findings import OUTLIER_DEVIATIONS, SHORT_VOLUMES, Inspection
from parcelle.inspection.motion import BINS, MotionEffect
from parcelle.report.figures import COLOURS, DARK_GREY, new_figure, styled
from parcelle.report.page import Page, readable

_MOST_ROWS_DRAWN = 40
_MOST_ATLASES_DRAWN = 6


def corpus_page(found: Inspection) -> Page:
    return Page(
        "corpus.html",
        found.synthetic,
        " ".join(str(each.restored) for each in found.corpora if each.restored),
        found=found,
        draw=SimpleNamespace(labels_by_site=_labels_by_site, fits=_fits, outliers=_outliers, motion=_motion),
        readable=readable,
        MOST_ROWS_DRAWN=_MOST_ROWS_DRAWN,
        LEAST_FIT=LEAST_FIT,
        OUTLIER_DEVIATIONS=OUTLIER_DEVIATIONS,
        SHORT_VOLUMES=SHORT_VOLUMES,
    )


@styled
def _labels_by_site(counts: pd.DataFrame) -> Figure:
    counts = counts.loc[counts.sum(axis=1).nlargest(_MOST_ROWS_DRAWN).index[::-1]]
    figure = new_figure(9, 1 + 0.22 * len(counts))
    axes, places = figure.subplots(), range(len(counts))
    starts = counts.cumsum(axis=1) - counts
    bars = [axes.barh(places, counts[label], left=starts[label])[0] for label in counts]
    axes.set_yticks(places, [site[:40] for site in counts.index])
    axes.set_xlabel("People")
    axes.margins(y=0.01)
    figure.legend(bars, [label[:40] for label in counts], loc="outside right upper")
    return figure


@styled
def _fits(scans: pd.DataFrame) -> Figure:
    groups = _by_atlas(scans.dropna(subset="fit"))[:_MOST_ROWS_DRAWN]
    figure = new_figure(9, 0.9 + 0.5 * len(groups))
    axes, jitter = figure.subplots(), np.random.default_rng(0)
    for place, (_, own) in enumerate(groups):
        heights = place + jitter.uniform(-0.3, 0.3, len(own))
        colours = [COLOURS[misfit] for misfit in own["misfit"]]
        axes.scatter(own["fit"], heights, 9, colours, alpha=0.6, linewidths=0, rasterized=True)
    axes.axvline(LEAST_FIT, color=DARK_GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(groups)), [title for title, _ in groups])
    axes.set(xlabel="Fit (r)", ylim=(len(groups) - 0.5, -0.5), xlim=(min(-0.05, axes.get_xlim()[0]), None))
    return figure


@styled
def _outliers(scans: pd.DataFrame) -> Figure:
    groups = _by_atlas(scans)[:_MOST_ATLASES_DRAWN]
    columns, rows = min(len(groups), 3), -(-len(groups) // 3)
    figure = new_figure(9, 3 * rows)
    for place, (title, own) in enumerate(groups, 1):
        axes = figure.add_subplot(rows, columns, place)
        colours = [COLOURS[bool(reason)] for reason in own["outlier"]]
        axes.scatter(own["mean_r"], own["typicality"], 9, colours, alpha=0.6, linewidths=0, rasterized=True)
        axes.set(title=title, xlabel="Mean r", ylabel="Typicality (r)")
    return figure


@styled
def _motion(effects: dict[tuple[str, str], MotionEffect]) -> Figure:
    figure = new_figure(9, 3.2)
    spread, distance = figure.subplots(1, 2)
    for colour, ((corpus, atlas), effect) in zip(
        COLOURS[:_MOST_ATLASES_DRAWN], effects.items(), strict=False
    ):
        shares = 100 * effect.histogram / effect.histogram.sum()
        spread.stairs(shares, BINS, color=colour, label=f"{corpus[:24]}, {atlas[:24]}")
        if len(bands := effect.by_distance):
            distance.plot(bands.index, bands[0.5], color=colour)
            distance.fill_between(
                bands.index, bands[0.25], bands[0.75], color=colour, alpha=0.15, linewidth=0
            )
    spread.axvline(0, color=DARK_GREY, linestyle="--", linewidth=1)
    distance.axhline(0, color=DARK_GREY, linestyle="--", linewidth=1)
    spread.set(xlabel="Correlation with motion (r)", ylabel="Connections (%)")
    distance.set(xlabel="Distance between regions (mm)", ylabel="Correlation with motion (r)")
    distance.set_visible(any(len(effect.by_distance) for effect in effects.values()))
    spread.legend()
    return figure


def _by_atlas(scans: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    groups = scans.groupby(["corpus", "atlas"], sort=False)
    return [(f"{corpus[:24]}, {atlas[:24]}", own) for (corpus, atlas), own in groups]
