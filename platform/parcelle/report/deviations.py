"""The pages and tables of `parcelle deviations`."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from parcelle.atlases.anchors import NETWORKS
from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import unpack
from parcelle.core.output_table import write_table
from parcelle.core.storage import Location
from parcelle.norms.cohort import CohortSummary
from parcelle.norms.contrasts import LEVEL, PERMUTATIONS
from parcelle.norms.deviations import Deviations
from parcelle.norms.scores import BINS, EXTREME, LEVELS
from parcelle.report.brain_figures import CONNECTIONS_DRAWN, connections_on_brain, network_cells
from parcelle.report.figures import COLOURS, DARK_GREY, LIGHT_GREY, new_figure, styled
from parcelle.report.page import Page, readable
from parcelle.report.text import sentences, short

_REGIONS_DRAWN = 15


def write_deviations(
    found: Deviations, summaries: Sequence[CohortSummary], person: str | None, folder: Location
) -> None:
    """All of the folder but `connections.parquet`, which is streamed."""
    for name in ("people", "regions", "networks"):
        write_table(folder / f"{name}.parquet", getattr(found, name))
    if found.contrasts:
        write_table(folder / "group_connections.parquet", (each.labelled for each in found.contrasts))
    draw = SimpleNamespace(
        calibration=_calibration, motion=_motion, overlap=_overlap, brain=_brain, networks=_networks
    )
    facts: dict[str, Any] = {
        "found": found,
        "draw": draw,
        "readable": readable,
        "CONNECTIONS_DRAWN": CONNECTIONS_DRAWN,
        **_RULES,
    }
    Page("deviations.html", found.synthetic, summaries=summaries, **facts).save(folder)
    if person is not None:
        # The page alone, so that the folders of figures and tables stay fit to publish.
        Page("deviations_person.html", found.synthetic, person=person, **facts).save_alone(
            folder / "person.html"
        )


def findings(found: Deviations) -> list[str]:
    """The page's opening sentences, as plain text."""
    return sentences("deviations_findings.html", "findings", found=found, **_RULES)


_RULES = {"EXTREME": EXTREME, "LEVEL": LEVEL, "PERMUTATIONS": PERMUTATIONS}


@styled
def _calibration(histograms: np.ndarray) -> Figure:
    shown = [(level, counts) for level, counts in zip(LEVELS, histograms, strict=True) if counts.any()]
    figure, centres = new_figure(9, 2.6), (BINS[1:] + BINS[:-1]) / 2
    for axes, (level, counts) in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        axes.stairs(counts / counts.sum() / np.diff(BINS), BINS, fill=True, color=COLOURS[5])
        axes.plot(centres, np.exp(-np.square(centres) / 2) / np.sqrt(2 * np.pi), color="black", linewidth=1)
        axes.set(title=level.capitalize(), xlabel="z", ylabel="Density")
    return figure


@styled
def _motion(bands: pd.DataFrame) -> Figure:
    figure = new_figure(5, 2.8)
    axes = figure.subplots()
    axes.plot(bands["motion"], bands["deviation"], marker="o")
    # Small steps stay small.
    axes.update_datalim([(bands["motion"].iloc[0], 0.8), (bands["motion"].iloc[0], 1.2)])
    axes.axhline(1, color=DARK_GREY, linestyle="--", linewidth=1)
    axes.set(xlabel="Head motion, in the unit of its column", ylabel="Deviation (root mean square z)")
    return figure


@styled
def _overlap(regions: pd.DataFrame) -> Figure:
    top = regions.nlargest(_REGIONS_DRAWN, "others")
    figure, places = new_figure(9, 1 + 0.24 * len(top)), np.arange(len(top))
    axes = figure.subplots()
    axes.barh(places - 0.2, 100 * top["others"], 0.4, label="others")
    if "controls" in top:
        axes.barh(places + 0.2, 100 * top["controls"], 0.4, color=LIGHT_GREY, label="controls")
    axes.axvline(5, color="black", linestyle=":", linewidth=1)
    axes.set_yticks(places, [short(f"region {name}" if name.isdecimal() else name) for name in top["region"]])
    axes.set(xlabel="People with an extreme z (%)", ylim=(len(top) - 0.4, -0.6))
    axes.legend(loc="lower right")
    return figure


def _brain(atlas: Atlas, values: np.ndarray, meaning: str) -> Figure:
    assert atlas.trusted_geometry
    return connections_on_brain(
        unpack(np.nan_to_num(np.asarray(values)), diagonal=0), atlas.trusted_geometry, meaning
    )


@styled
def _networks(pairs: pd.DataFrame, column: str) -> Figure:
    upper = pairs.pivot(index="network_a", columns="network_b", values=column)
    names = [name for name in NETWORKS if name in upper.index or name in upper.columns]
    upper = upper.reindex(index=names, columns=names)
    figure = new_figure(5.5, 4.2)
    figure.colorbar(
        network_cells(figure.subplots(), upper.combine_first(upper.T).loc[names, names], 3), label=column
    )
    return figure
