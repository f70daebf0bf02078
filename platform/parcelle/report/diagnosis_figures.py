"""The figures of a diagnostic report's scores."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parcelle.evaluation.methods import Role
from parcelle.evaluation.results import Results
from parcelle.report.diagnosis_tables import metric_title, with_unit
from parcelle.report.figures import COLOURS, DARK_GREY, LIGHT_GREY, panels, room_for, styled
from parcelle.report.text import short

MOST_SUBGROUPS = 60


@styled
def roc(results: Results) -> Figure:
    figure, (axes,) = panels(4, 3.6, (0.7, 0.2))
    _roc(axes, results)
    return figure


@styled
def roc_and_calibration(results: Results) -> Figure:
    names = [short(name, 16) for name in results.study.target.classes]
    slanted = 0 if len(names) == 2 else 0.7 * room_for(names) - 0.15
    figure, row = panels(10, 3.3 + slanted, (0.6, 0.7, 0.35 + room_for(names), 0.1), bottom=0.55 + slanted)
    _roc(row[0], results)
    _calibration(row[1], results)
    _confusion(row[2], results, names)
    return figure


@styled
def agreement(results: Results) -> Figure:
    """Predicted against true values."""
    colours, label = _colours(results), with_unit(short(results.study.target.name), results.unit)
    figure, row = panels(4.5 * len(colours), 3.6, (*[0.8] * len(colours), 0.2))
    for axes, (role, colour) in zip(row, colours.items(), strict=True):
        true, predicted, sd = results.diagnostics.agreement(role, results.study.units["person"]).to_numpy().T
        axes.errorbar(true, predicted, sd, fmt="o", color=colour, markersize=4, linewidth=1)
        axes.plot(*[[true.min(), true.max()]] * 2, ":", color=LIGHT_GREY)
        axes.set(title=short(results.titles[role]), xlabel=f"true {label}", ylabel=f"predicted {label}")
    row[-1].sharey(row[0])
    row[0].autoscale()
    return figure


@styled
def methods(results: Results) -> Figure:
    board, colours = results.board, _colours(results)
    figure, axes = _rows_of_scores(results, [short(method.name) for method in results.main_methods])
    for place, method in enumerate(results.main_methods):
        score, folds = board.estimate(method), board.by_fold(method)
        colour = colours.get(method.role, DARK_GREY)
        axes.plot(folds, np.full(len(folds), place), "|", color=LIGHT_GREY, alpha=0.6)
        axes.plot([score.low, score.high], [place, place], color=colour, linewidth=2)
        axes.plot(score.value, place, "o", color=colour)
    return figure


@styled
def subgroups(results: Results, table: pd.DataFrame, column: str) -> Figure:
    """`table` has two rows for each group: the model's, and the linear model's."""
    colours, groups = _colours(results), table[[column, "people"]].to_numpy()[::2]
    names = [short(name, 24) + ("" if pd.isna(size) else f" ({size})") for name, size in groups]
    titles = [short(results.titles[role]) for role in colours]
    figure, axes = _rows_of_scores(results, names, _room_for_legend(titles))
    for offset, (title, colour) in enumerate(zip(titles, colours.values(), strict=True)):
        rows = table.iloc[offset::2]
        places = np.arange(len(rows)) + 0.3 * offset - 0.15 * (len(colours) - 1)
        axes.hlines(places, rows["low"], rows["high"], color=colour)
        axes.plot(rows["value"], places, "o", color=colour, markersize=4, label=title)
    _legend_beside(axes)
    return figure


@styled
def learning_curve(results: Results) -> Figure:
    curves, colours = results.learning_curve(), _colours(results)
    drawn = [method for method in results.main_methods if method.name in set(curves["method"])]
    figure, (axes,) = panels(10, 3.4, (0.8, _room_for_legend([short(each.name) for each in drawn])), top=0.1)
    axes.set_prop_cycle(color=COLOURS[len(colours) :])
    for method in drawn:
        rows = curves[curves["method"] == method.name]
        colour = colours.get(method.role) if method == results.titles.method(method.role) else None
        (line,) = axes.plot(
            rows["labelled_people"], rows["value"], "o-", color=colour, label=short(method.name)
        )
        axes.fill_between(
            rows["labelled_people"], rows["low"], rows["high"], color=line.get_color(), alpha=0.07
        )
    axes.set(xlabel="labelled people in training", ylabel=metric_title(results))
    _legend_beside(axes)
    return figure


def _colours(results: Results) -> dict[Role, str]:
    """The colours of the model and, unless they predict the same, of the linear model."""
    if results.board.same("model", results.plain):
        return {"model": COLOURS[0]}
    return {"model": COLOURS[0], results.plain: COLOURS[1]}


def _roc(axes: Axes, results: Results) -> None:
    colours = _colours(results)
    if "confounds" in results.titles:
        colours["confounds"] = DARK_GREY
    for role, colour in colours.items():
        name = "model" if role == "model" else results.titles[role]
        axes.plot(*results.diagnostics.roc(role), color=colour, label=name)
    _unit_square(axes, "ROC", "1 − specificity", "sensitivity")
    axes.legend(loc="lower right")


def _calibration(axes: Axes, results: Results) -> None:
    for role, colour in _colours(results).items():
        axes.plot(*results.diagnostics.calibration(role), "o-", color=colour, markersize=4)
    target = results.study.target
    of = short(target.classes[1], 20) if target.binary else "the likeliest class"
    _unit_square(axes, "Calibration", f"probability of {of}", "observed share")


def _confusion(axes: Axes, results: Results, names: list[str]) -> None:
    counts, places = results.diagnostics.confusion(), np.arange(len(names))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares) if len(names) <= 8 else ():
        count = f"{counts[row, column]:,.0f}"
        # Counts would give away the size of a class that is too small to be published.
        text = f"{count}\n{share:.0%}" if results.participants.classes else f"{share:.0%}"
        colour, size = "white" if share > 0.55 else "black", 9 if len(names) <= 4 else 6
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    slant: dict[str, Any] = (
        {} if len(names) == 2 else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    )
    axes.set_xticks(places, names, **slant)
    axes.set_yticks(places, names)
    axes.set(title="Confusion matrix", xlabel="predicted", ylabel="true label", aspect="equal")
    axes.invert_yaxis()


def _rows_of_scores(results: Results, names: list[str], right: float = 0.3) -> tuple[Figure, Axes]:
    """A plot for a score in each row, with the level of chance marked."""
    figure, (axes,) = panels(10, 0.9 + 0.27 * len(names), (room_for(names), right), top=0.1)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=metric_title(results), ylim=(len(names) - 0.5, -0.5))
    if results.study.target.classes:
        axes.axvline(results.against_chance.chance, color=LIGHT_GREY, linestyle=":")
    return figure, axes


def _room_for_legend(labels: list[str]) -> float:
    return 0.4 + room_for(labels)


def _legend_beside(axes: Axes) -> None:
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _unit_square(axes: Axes, title: str, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color=LIGHT_GREY)
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
