"""The plots of a diagnostic report. Each draws on the axes that it is given."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import confusion_matrix, roc_curve

from parcelle.evaluation.metrics import METRICS, confidence
from parcelle.evaluation.results import Results
from parcelle.report.headline import same_as_model
from parcelle.report.page import COLOURS

_GREY = "#9aa3af"
_PER_BIN = 20


def drawn(results: Results) -> dict[str, str]:
    """The colours of the model and, unless they are one, of tangent ridge."""
    return {"model": COLOURS[0]} | (
        {} if same_as_model(results, results.plain) else {results.plain: COLOURS[1]}
    )


def short(text: str, length: int = 34) -> str:
    """A label that leaves room for the plot. The tables have the whole of it."""
    return text if len(text) <= length else f"{text[: length // 2 - 1]}…{text[-length // 2 :]}"


def methods(axes: Axes, results: Results) -> None:
    for place, key in enumerate(results.titles):
        score, folds = results.board.estimate(key), results.board.by_fold(key)
        colour = drawn(results).get(key.role, COLOURS[0] if key.role == "model" else COLOURS[6])
        axes.plot(folds, np.full(len(folds), place), "|", color=_GREY, alpha=0.6)
        axes.plot([score.low, score.high], [place, place], color=colour, linewidth=2)
        axes.plot(score.value, place, "o", color=colour)
    axes.set_yticks(range(len(results.titles)), [short(title) for title in results.titles.values()])
    axes.set(xlabel=METRICS[results.board.metric].title, ylim=(len(results.titles) - 0.5, -0.5))
    _chance(axes, results)


def roc(axes: Axes, results: Results) -> None:
    """Averaged over folds and, where there are more than two, over classes."""
    board, grid = results.board, np.linspace(0, 1, 201)
    shown = drawn(results) | ({"confounds": COLOURS[6]} if "confounds" in results.titles else {})
    for key, colour in shown.items():
        curves = []
        for fold, said in zip(board.folds, board.predictions[key], strict=True):
            for each in [1] if board.target.binary else range(board.target.outputs):
                if len(set(positive := board.labels[fold.test] == each)) == 2:
                    curves.append(np.interp(grid, *roc_curve(positive, said.margins[:, each])[:2]))
        name = "model" if key == "model" else results.titles[key]
        axes.plot(np.r_[0, grid], np.r_[0, np.mean(curves, axis=0)], color=colour, label=name)
    _square(axes, "ROC", "1 − specificity", "sensitivity")
    axes.legend(loc="lower right")


def calibration(axes: Axes, results: Results) -> None:
    board = results.board.pooled
    bins = int(np.clip(len(board.labels) // _PER_BIN, 2, 10))
    for key, colour in drawn(results).items():
        pairs = zip(board.folds, board.predictions[key], strict=True)
        stated, right = np.hstack([confidence(board.target, board.labels[f.test], said) for f, said in pairs])
        points = [
            (stated[rows].mean(), right[rows].mean()) for rows in np.array_split(stated.argsort(), bins)
        ]
        axes.plot(*np.transpose(points), "o-", color=colour, markersize=4)
    of = short(board.target.classes[1], 20) if board.target.binary else "the likeliest class"
    _square(axes, "Calibration", f"probability of {of}", "observed share")


def confusion(axes: Axes, results: Results) -> None:
    board, names = results.board, [short(name, 16) for name in results.board.target.classes]
    true = np.concatenate([board.labels[fold.test] for fold in board.folds])
    called = np.concatenate([said.decisions for said in board.predictions["model"]])
    shares = confusion_matrix(true, called, labels=range(len(names)), normalize="true")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(names) <= 8:
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > 0.55 else "black"
            axes.text(column, row, f"{share:.2f}", ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(names)), names, rotation=0 if len(names) == 2 else 45)
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion matrix", xlabel="predicted", ylabel="label")


def agreement(axes: Axes, results: Results, key: str) -> None:
    """Predicted against true values, in the first repeat."""
    board = results.board.pooled
    true, said = board.labels[board.folds[0].test], board.predictions[key][0].decisions
    axes.plot(true, said, ".", color=drawn(results)[key], alpha=0.6, rasterized=len(true) > 1000)
    axes.plot(*[[true.min(), true.max()]] * 2, ":", color=_GREY)
    axes.set(title=short(results.titles[key]), xlabel=short(board.target.name), ylabel="predicted")


def subgroups(axes: Axes, results: Results, table: pd.DataFrame, column: str) -> None:
    for offset, (key, colour) in enumerate(drawn(results).items()):
        rows = table.iloc[offset::2]
        places = np.arange(len(rows)) + 0.3 * offset - 0.15 * (len(drawn(results)) - 1)
        axes.hlines(places, rows["low"], rows["high"], color=colour)
        axes.plot(rows["value"], places, "o", color=colour, markersize=4, label=short(results.titles[key]))
    names = [
        f"{short(name, 24)} ({people})" for name, people in zip(rows[column], rows["people"], strict=True)
    ]
    axes.set_yticks(range(len(rows)), names)
    axes.set(xlabel=METRICS[results.board.metric].title, ylim=(len(rows) - 0.5, -0.5))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    _chance(axes, results)


def learning_curve(axes: Axes, results: Results) -> None:
    colours = {results.titles[key]: colour for key, colour in drawn(results).items()}
    axes.set_prop_cycle(color=COLOURS[len(drawn(results)) :])
    for method, rows in results.learning_curve().groupby("method", sort=False):
        name = str(method)
        (line,) = axes.plot(
            rows["labelled_people"], rows["value"], "o-", color=colours.get(name), label=short(name)
        )
        axes.fill_between(
            rows["labelled_people"], rows["low"], rows["high"], color=line.get_color(), alpha=0.07
        )
    axes.set(xlabel="labelled people in training", ylabel=METRICS[results.board.metric].title)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def permutations(axes: Axes, results: Results, observed: float) -> None:
    axes.hist(results.permuted, bins=25, color=_GREY, label="shuffled labels")
    axes.axvline(observed, color=COLOURS[0], label="real labels")
    axes.set(xlabel=METRICS[results.board.metric].title, ylabel="shuffles")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _chance(axes: Axes, results: Results) -> None:
    if classes := results.board.target.classes:
        axes.axvline(1 / len(classes), color=_GREY, linestyle=":")


def _square(axes: Axes, title: str, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color=_GREY)
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
