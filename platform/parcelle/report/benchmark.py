"""The report of `parcelle benchmark`, and its summary for a terminal."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from parcelle.core.storage import Location
from parcelle.core.wording import counted
from parcelle.evaluation.metrics import METRICS
from parcelle.evaluation.suites.results import MEAN, TANGENT, BenchmarkResults
from parcelle.evaluation.suites.scoring import ALL, OVERALL
from parcelle.report.figures import COLOURS, LIGHT_GREY, new_figure, styled
from parcelle.report.page import Page, readable
from parcelle.report.text import MISSING, number, sentences, short, stacked

_PANELS_ACROSS = 3
_STYLE_OF_ROLE: dict[str, dict[str, Any]] = {
    "tangent": {"color": "black", "marker": "s"},
    "pearson": {"color": LIGHT_GREY, "marker": "s"},
    "local": {"marker": "^", "linestyle": "--"},
    "untrained": {"marker": "x", "linestyle": ":"},
}


def write_benchmark(results: BenchmarkResults, folder: Location) -> None:
    page = Page(
        "benchmark.html",
        results.synthetic,
        results.restored,
        results=results,
        draw_curves=_curves,
        with_intervals=_with_intervals,
        readable=readable,
        TANGENT=TANGENT,
    )
    (folder / "metrics.json").write_json(results.metrics())
    page.save(folder)


def findings(results: BenchmarkResults, part: str) -> list[str]:
    """The page's `verdict`, its sentences on `pretraining`, or its `warnings`, as plain text."""
    return sentences("benchmark_findings.html", part, results=results, TANGENT=TANGENT)


def summary(results: BenchmarkResults) -> pd.DataFrame:
    """Each method's mean score over the tasks, as text."""
    scores = results.scores().query("task == @MEAN")
    text = [number(each.value) + _if_fewer_tasks(results, each.tasks) for each in scores.itertuples()]
    return _wide(results, scores.assign(text=text)).drop(columns="task")


def _with_intervals(results: BenchmarkResults, table: pd.DataFrame) -> pd.DataFrame:
    value = "value" if "value" in table else "difference"
    text = [
        stacked(row[value], row["low"], row["high"])
        + (_if_fewer_tasks(results, row["tasks"]) if row["task"] == MEAN else "")
        for row in table.to_dict("records")
    ]
    shown = _wide(results, table.assign(text=text))
    return shown[shown["task"] != MEAN] if len(results.tasks) == 1 else shown


def _if_fewer_tasks(results: BenchmarkResults, tasks: int) -> str:
    """A note for a mean that some of the tasks have no part in."""
    return f" ({counted(tasks, 'task')})" if tasks < len(results.tasks) else ""


def _wide(results: BenchmarkResults, table: pd.DataFrame) -> pd.DataFrame:
    """A row for each task and method, and the `text` of each number of labels as a column."""
    keys = [name for name in ("task", "role", "method", "against") if name in table]
    wide = table[keys].drop_duplicates().join(table.pivot_table("text", keys, "labels", "first"), keys)
    counts = [name for name in (*results.label_counts, OVERALL) if name in wide]
    wide = wide[[*keys, *counts]].drop(columns="role").fillna(MISSING)
    return wide.rename(columns={name: f"{name} labels" for name in results.label_counts})


@styled
def _curves(results: BenchmarkResults, table: pd.DataFrame) -> Figure:
    """A panel for each task and, if there are several, for their mean."""
    points = table[table["labels"] != OVERALL]
    panels = [task for task in points["task"].unique() if task != MEAN or len(results.tasks) > 1]
    across = min(len(panels), _PANELS_ACROSS)
    rows, legend_rows = (
        math.ceil(len(panels) / across),
        math.ceil(points["method"].nunique() / _PANELS_ACROSS),
    )
    metrics = {task.name: METRICS[task.metric].title for task in results.tasks}
    figure, lines = new_figure(9, 2.7 * rows + 0.25 * legend_rows), dict[str, Line2D]()
    for place, task in enumerate(panels, 1):
        axes = figure.add_subplot(rows, across, place)
        lines |= _panel(axes, results, points[points["task"] == task])
        metric = metrics.get(task) or " or ".join(dict.fromkeys(metrics.values()))
        axes.set(title=short(task), ylabel=metric if "value" in table else f"difference in {metric}")
    figure.legend(
        list(lines.values()), list(map(short, lines)), loc="outside upper center", ncols=_PANELS_ACROSS
    )
    return figure


def _panel(axes: Axes, results: BenchmarkResults, points: pd.DataFrame) -> dict[str, Line2D]:
    """Draw one task, and return each method's line."""
    counts, styles, lines = results.label_counts, _styles(results), {}
    value, methods = "value" if "value" in points else "difference", points.groupby("method", sort=False)
    for place, (name, rows) in enumerate(methods):
        at = rows["labels"].map(counts.index).to_numpy() + 0.4 * ((place + 0.5) / len(methods) - 0.5)
        style = styles[str(name)]
        axes.vlines(at, rows["low"], rows["high"], style["color"], alpha=0.3, linewidth=1)
        # Means over different tasks are not one curve.
        stretches = np.flatnonzero(np.diff(rows["tasks"])) + 1
        for x, y in zip(np.split(at, stretches), np.split(rows[value].to_numpy(), stretches), strict=True):
            (lines[str(name)],) = axes.plot(x, y, markersize=3.5, linewidth=1.2, **style)
    if value == "difference":
        axes.axhline(0, color="black", linewidth=0.7)
    tasks = points[points["task"] == MEAN].groupby("labels")["tasks"].max()
    axes.set_xticks(
        range(len(counts)), [f"{each}\n({tasks[each]})" if each in tasks else each for each in counts]
    )
    axes.set_xlabel("labelled people (tasks)" if len(tasks) else "labelled people")
    axes.set(xlim=(-0.4 + (value == "difference"), counts.index(ALL) + 0.4))
    return lines


def _styles(results: BenchmarkResults) -> dict[str, dict[str, Any]]:
    """By the method's name. A model and its controls share a colour."""
    owners = list(dict.fromkeys(method.model or method.name for method in results.methods))
    return {
        method.name: {
            "color": COLOURS[owners.index(method.model or method.name) % len(COLOURS)],
            "marker": "o",
        }
        | _STYLE_OF_ROLE.get(method.role, {})
        for method in results.methods
    }
