"""The figures of a diagnostic report's scores."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parcelle.evaluation.methods import Role
from parcelle.evaluation.metrics import METRICS
from parcelle.evaluation.results import Results
from parcelle.report.figures import COLOURS, DARK_GREY, LIGHT_GREY, new_figure, styled
from parcelle.report.text import short

MOST_SUBGROUPS = 60


@styled
def roc(results: Results) -> Figure:
    figure = new_figure(4, 3.6)
    _roc(figure.subplots(), results)
    return figure


@styled
def roc_and_calibration(results: Results) -> Figure:
    figure = new_figure(10, 3.3)
    for axes, draw in zip(figure.subplots(1, 3), (_roc, _calibration, _confusion), strict=True):
        draw(axes, results)
    return figure


@styled
def agreement(results: Results) -> Figure:
    """Predicted against true values."""
    colours = _colours(results)
    figure = new_figure(4.5 * len(colours), 3.6)
    panels = figure.subplots(1, len(colours), sharey=True, squeeze=False)[0]
    for axes, (role, colour) in zip(panels, colours.items(), strict=True):
        true, said = results.diagnostics.agreement(role)
        axes.plot(true, said, ".", color=colour, alpha=0.6, rasterized=len(true) > 1000)
        axes.plot(*[[true.min(), true.max()]] * 2, ":", color=LIGHT_GREY)
        axes.set(
            title=short(results.titles[role]), xlabel=short(results.study.target.name), ylabel="predicted"
        )
    return figure


@styled
def methods(results: Results) -> Figure:
    board, colours = results.board, _colours(results)
    figure = new_figure(10, 0.9 + 0.27 * len(results.shown))
    axes = figure.subplots()
    for place, method in enumerate(results.shown):
        score, folds = board.estimate(method), board.by_fold(method)
        colour = colours.get(method.role, DARK_GREY)
        axes.plot(folds, np.full(len(folds), place), "|", color=LIGHT_GREY, alpha=0.6)
        axes.plot([score.low, score.high], [place, place], color=colour, linewidth=2)
        axes.plot(score.value, place, "o", color=colour)
    _label_rows(axes, results, [short(method.name) for method in results.shown])
    return figure


@styled
def subgroups(results: Results, table: pd.DataFrame, column: str) -> Figure:
    """`table` has two rows for each group: the model's, and the linear model's."""
    colours, groups = _colours(results), table.iloc[::2]
    figure = new_figure(10, 0.9 + 0.27 * len(groups))
    axes = figure.subplots()
    for offset, (role, colour) in enumerate(colours.items()):
        rows = table.iloc[offset::2]
        places = np.arange(len(rows)) + 0.3 * offset - 0.15 * (len(colours) - 1)
        axes.hlines(places, rows["low"], rows["high"], color=colour)
        axes.plot(rows["value"], places, "o", color=colour, markersize=4, label=short(results.titles[role]))
    _label_rows(
        axes,
        results,
        [
            short(name, 24) + ("" if pd.isna(size) else f" ({size})")
            for name, size in groups[[column, "people"]].values
        ],
    )
    _legend_beside(axes)
    return figure


@styled
def learning_curve(results: Results) -> Figure:
    figure, colours = (
        new_figure(10, 3.4),
        {results.titles[role]: each for role, each in _colours(results).items()},
    )
    axes = figure.subplots()
    axes.set_prop_cycle(color=COLOURS[len(colours) :])
    for method, rows in results.learning_curve().groupby("method", sort=False):
        name, counts = str(method), rows["labelled_people"]
        (line,) = axes.plot(counts, rows["value"], "o-", color=colours.get(name), label=short(name))
        axes.fill_between(counts, rows["low"], rows["high"], color=line.get_color(), alpha=0.07)
    axes.set(xlabel="labelled people in training", ylabel=METRICS[results.board.metric].title)
    _legend_beside(axes)
    return figure


@styled
def permutations(results: Results) -> Figure:
    figure = new_figure(10, 2.6)
    axes = figure.subplots()
    axes.hist(results.permuted, bins=25, color=LIGHT_GREY, label="shuffled labels")
    axes.axvline(results.board.estimate("model").value, color=COLOURS[0], label="real labels")
    axes.set(xlabel=METRICS[results.board.metric].title, ylabel="shuffles")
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


def _confusion(axes: Axes, results: Results) -> None:
    counts, names = (
        results.diagnostics.confusion(),
        [short(name, 16) for name in results.study.target.classes],
    )
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(names) <= 8:
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > 0.55 else "black"
            axes.text(column, row, f"{share:.2f}", ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(names)), names, rotation=0 if len(names) == 2 else 45)
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion matrix", xlabel="predicted", ylabel="label")


def _label_rows(axes: Axes, results: Results, names: list[str]) -> None:
    """Finish a plot that has a score in each row, and mark the level of chance."""
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=METRICS[results.board.metric].title, ylim=(len(names) - 0.5, -0.5))
    if results.study.target.classes:
        axes.axvline(results.against_chance.chance, color=LIGHT_GREY, linestyle=":")


def _legend_beside(axes: Axes) -> None:
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _unit_square(axes: Axes, title: str, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color=LIGHT_GREY)
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
