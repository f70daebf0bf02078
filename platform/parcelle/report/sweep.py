"""The report of `parcelle sweep`, and its tables for a terminal."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from parcelle.evaluation.metrics import METRICS
from parcelle.report.figures import COLOURS, DARK_GREY, new_figure, styled
from parcelle.report.page import Page, readable
from parcelle.report.text import MISSING, interval, sentences
from parcelle.sweeps.results import SweepResults


def sweep_page(results: SweepResults, lines: bool) -> Page:
    """With `lines`, the figure joins a grid's points."""
    return Page(
        "sweep.html",
        results.synthetic,
        results.restored,
        results=results,
        lines=lines,
        draw=SimpleNamespace(grid=_grid, search=_search),
        show=SimpleNamespace(summary=summary_table, differences=differences_table, importance=_importance),
        readable=readable,
        METRICS=METRICS,
    )


def verdict(results: SweepResults) -> str:
    return " ".join(sentences("sweep_findings.html", "verdict", results=results, METRICS=METRICS))


def summary_table(results: SweepResults) -> pd.DataFrame:
    """A grid's summary, as text."""
    summary = results.summary
    assert summary is not None
    shown = summary[[*results.varied, "seeds"]].copy()
    shown[f"{METRICS[results.metric].title} ± SD"] = [
        "failed" if np.isnan(mean) else f"{mean:.3f}" + ("" if np.isnan(sd) else f" ± {sd:.3f}")
        for mean, sd in zip(summary["mean"], summary["sd"], strict=True)
    ]
    for name in summary.columns.intersection(list(METRICS)).difference(results.varied):
        shown[METRICS[name].title] = summary[name]
    if (errors := results.reconstruction_errors).notna().any():
        shown["MSE, unseen people"] = _formatted(errors, ".4f")
    shown[results.baseline] = summary["tangent"]
    for rival, name in (("reference", results.reference), ("tangent", results.baseline)):
        parts = summary[[f"{rival}_{part}" for part in ("difference", "low", "high")]].to_numpy(float)
        shown[f"minus {name}"] = [interval(value, low, high, "+") for value, low, high in parts]
    return shown


def differences_table(results: SweepResults) -> pd.DataFrame:
    """How much each row of a grid differs from its reference, as text. Rows with nothing to compare are left out."""
    summary = results.summary
    assert summary is not None
    titles = {
        "embeddings_differ": f"embeddings, from {results.reference}",
        "seeds_differ": "embeddings, between seeds",
        "masks_differ": f"masks, from {results.reference}",
    }
    known = summary[list(titles)].dropna(how="all").dropna(axis=1, how="all")
    shown = summary.loc[known.index, list(results.varied)]
    for name, values in known.items():
        shown[titles[str(name)]] = _formatted(values, ".0%" if name == "masks_differ" else ".3f")
    return shown


def _formatted(values: pd.Series, form: str) -> list[str]:
    return [MISSING if np.isnan(value) else format(value, form) for value in values]


def _importance(results: SweepResults) -> pd.DataFrame:
    return pd.DataFrame(results.importance.items(), columns=["key", "importance"])


@styled
def _grid(results: SweepResults, lines: bool) -> Figure:
    """As in the diffusion paper: with several axes, the first is the colour and the others are the position."""
    summary, (first, *others), figure = results.summary, results.varied, new_figure()
    assert summary is not None
    axes, across = figure.subplots(), others or [first]
    places = {labels: at for at, labels in enumerate(dict.fromkeys(map(tuple, summary[across].to_numpy())))}
    series = list(summary[first].unique()) if others else [None]
    for number, name in enumerate(series):
        shift = 0.0 if lines else 0.5 * (number + 0.5) / len(series) - 0.25
        colour = COLOURS[number % len(COLOURS)]
        rows, dots = (
            each if name is None else each[each[first] == name] for each in (summary, results.trials)
        )
        at, dots_at = (
            [places[tuple(key)] + shift for key in each[across].to_numpy()] for each in (rows, dots)
        )
        axes.errorbar(
            at, rows["mean"], rows["sd"], fmt="s-" if lines else "s", capsize=4, color=colour, label=name
        )
        axes.scatter(dots_at, dots["score"], s=10, alpha=0.5, color=colour)
        axes.hlines(
            rows["tangent"], np.round(at) - 0.45, np.round(at) + 0.45, DARK_GREY, "dashed", linewidth=1
        )
    axes.set_xticks(range(len(places)), ["\n".join(labels) for labels in places])
    if len(places) > 6:
        figure.autofmt_xdate(rotation=35)
    axes.set(xlabel=", ".join(across), ylabel=METRICS[results.metric].title)
    if others:
        figure.legend(title=first, loc="outside right upper")
    return figure


@styled
def _search(results: SweepResults) -> Figure:
    figure, trials = new_figure(), results.trials
    history, importance = figure.subplots(1, 2)
    for status, some in trials[trials["status"] != "failed"].groupby("status"):
        history.scatter(some["trial"], some["score"], label=status)
    history.set(xlabel="Trial", ylabel=METRICS[results.metric].title)
    history.locator_params(axis="x", integer=True)
    history.legend()
    if results.importance:
        importance.barh(list(results.importance)[::-1], list(results.importance.values())[::-1])
        importance.set_xlabel("Importance (share of variance)")
    else:
        importance.axis("off")
    return figure
