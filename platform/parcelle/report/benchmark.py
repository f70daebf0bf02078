"""The report of a benchmark."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from parcelle.core.storage import Location
from parcelle.core.wording import counted
from parcelle.evaluation.metrics import METRICS
from parcelle.evaluation.scoreboard import Comparison
from parcelle.evaluation.suites.results import MEAN, TANGENT, BenchmarkResults
from parcelle.evaluation.suites.scoring import ALL, OVERALL, Cell, controls_of
from parcelle.report.diagnosis_plots import short
from parcelle.report.diagnosis_text import RELATION, interval, overlap_warnings, stacked
from parcelle.report.page import COLOURS, Page
from parcelle.report.results_folder import METRICS as METRICS_FILE

_ACROSS = 3
_METHOD = (
    "Each task has the folds of `parcelle finetune`, and every method is tested on the same people. At a number of "
    "labels, that many people are drawn from each training fold, several times, and the other training scans serve "
    "without labels. A model's row is what `finetune` would give: tangent ridge and the network together, with any "
    "heads that it carries. Its network alone and its untrained encoder are frozen, and have local labels only. At 0 "
    "labels, a model's head for the label ranks the people as it stands. Overall is the mean over a task's numbers of "
    "labels, other than 0. Intervals are 95%, paired for differences, and not corrected for the number of rows. "
    "They are about these tasks, and not about others. In a mean over tasks, those that share people are treated as "
    "fully correlated."
)


def write_benchmark(results: BenchmarkResults, location: Location) -> None:
    (location / METRICS_FILE).write_json(results.metrics())
    _page(results).save(location)


def verdict(results: BenchmarkResults) -> str:
    (best, *others), titles = results.contenders, {each: each.name for each in results.methods}
    ridge, tied = results.overall(best, TANGENT), [titles[key] for key in results.tied]
    beside = f"{titles[best]} is {RELATION[ridge.outcome]} tangent ridge: {_difference(ridge)}."
    if ridge.outcome == "worse":
        return f"Use tangent ridge. {beside}"
    if len(tied) > 1:
        lead = _difference(results.overall(best, results.tied[1]))
        names = f"{', '.join(tied[:-1])} and {tied[-1]}"
        return f"{names} cannot be told apart: the first leads the second by {lead}. {beside}"
    if others:
        lead = _difference(results.overall(best, others[0]))
        return f"Use {titles[best]}: it is ahead of the next, {titles[others[0]]}, by {lead}. {beside}"
    return f"Use {titles[best]}. " * (ridge.outcome == "better") + beside


def pretraining(results: BenchmarkResults) -> list[str]:
    sentences = []
    for name in results.models:
        mean, tasks = results.mean(Cell(OVERALL, *controls_of(name)))
        if tasks:
            gain = mean.comparison("r")
            sentences.append(
                f"The network of {name} is {RELATION[gain.outcome]} its untrained encoder: "
                f"{_difference(gain)}."
            )
    return sentences


def summary(results: BenchmarkResults) -> pd.DataFrame:
    """Each method's mean score over the tasks, as text."""
    scores = results.scores().query("task == @MEAN")
    text = [f"{each.value:.3f}{_among(results, each.tasks)}" for each in scores.itertuples()]
    return _wide(results, scores.assign(text=text)).drop(columns="task")


def warnings(results: BenchmarkResults) -> list[str]:
    notes = []
    for task in results.tasks:
        own = [*task.job.study.notes, *overlap_warnings(list(task.job.candidates.values()))]
        if task.skipped:
            own.append(
                f"Skipped {', '.join(map(str, task.skipped))} labels, since the smallest training fold has "
                f"{task.most_labels} people."
            )
        notes += [f"{task.name}: {note}" for note in own]
    if any(task.job.tables for task in results.tasks):
        notes.append(
            "The model behind a table of embeddings may have seen these people's labels. If so, it scores too well."
        )
    return notes


def _difference(found: Comparison) -> str:
    return interval(found.difference, found.low, found.high, "+")


def _among(results: BenchmarkResults, tasks: int) -> str:
    return f" ({counted(tasks, 'task')})" * (tasks < len(results.tasks))


def _wide(results: BenchmarkResults, table: pd.DataFrame) -> pd.DataFrame:
    """A row for each task and method, and the `text` of each number of labels as a column."""
    keys = [name for name in ("task", "role", "method", "against") if name in table]
    wide = table[keys].drop_duplicates().join(table.pivot_table("text", keys, "labels", "first"), keys)
    counts = [name for name in (*results.label_counts, OVERALL) if name in wide]
    wide = wide[[*keys, *counts]].drop(columns="role").fillna("–")
    return wide.rename(columns={name: f"{name} labels" for name in results.label_counts})


def _page(results: BenchmarkResults) -> Page:
    page = Page("Benchmark", results.description, results.synthetic)
    page.lead(verdict(results))
    page.text(
        f"Figures are AUC or r, as a mean over {counted(len(results.tasks), 'task')} and their numbers of labels."
    )
    for note in warnings(results):
        page.warning(note)
    page.heading("Learning curves")
    _section(page, results, "scores", results.scores(), "Scores against the number of labelled people.")
    page.heading("Against tangent ridge")
    _section(page, results, "against_tangent", results.against_tangent(), "Each method less tangent ridge.")
    if len(gains := results.pretraining()):
        page.heading("What pretraining adds")
        page.text(" ".join(pretraining(results)))
        _section(
            page, results, "pretraining", gains, "Each network less its untrained encoder, on local labels."
        )
    if len(pairs := results.model_pairs()):
        page.heading("Model against model")
        _table(page, results, "model_pairs", pairs)
    page.heading("Tasks")
    page.table("tasks", results.task_table(), "Draws are those behind each point of a curve.")
    page.table("overlap", results.overlap(), "People whose scans, but not these labels, a model had seen.")
    page.heading("Method")
    page.text(_METHOD)
    return page


def _table(page: Page, results: BenchmarkResults, name: str, table: pd.DataFrame) -> None:
    value = "value" if "value" in table else "difference"
    text = [
        stacked(row[value], row["low"], row["high"]) + _among(results, row["tasks"]) * (row["task"] == MEAN)
        for row in table.to_dict("records")
    ]
    shown = _wide(results, table.assign(text=text))
    shown = shown[shown["task"] != MEAN] if len(results.tasks) == 1 else shown
    page.table(name, table, "With 95% intervals.", shown)


def _section(page: Page, results: BenchmarkResults, name: str, table: pd.DataFrame, caption: str) -> None:
    points = table[table["labels"] != OVERALL]
    panels = list(dict.fromkeys(points["task"]))[len(results.tasks) == 1 :]
    across = min(len(panels), _ACROSS)
    rows, legend = math.ceil(len(panels) / across), math.ceil(points["method"].nunique() / _ACROSS)
    metrics = {task.name: METRICS[task.metric].title for task in results.tasks}
    with page.figure(name, f"{caption} Bars are 95% intervals.", (9, 2.7 * rows + 0.25 * legend)) as figure:
        handles: dict[str, Line2D] = {}
        for place, task in enumerate(panels, 1):
            axes = figure.add_subplot(rows, across, place)
            handles |= _curves(axes, results, points[points["task"] == task])
            metric = metrics.get(task) or " or ".join(dict.fromkeys(metrics.values()))
            axes.set(title=short(task), ylabel=metric if "value" in table else f"difference in {metric}")
        titles = [short(key) for key in handles]
        figure.legend(list(handles.values()), titles, loc="outside upper center", ncols=_ACROSS)
    _table(page, results, name, table)


def _curves(axes: Axes, results: BenchmarkResults, points: pd.DataFrame) -> dict[str, Line2D]:
    counts, styles, handles = results.label_counts, _styles(results), {}
    value, methods = "value" if "value" in points else "difference", points.groupby("method", sort=False)
    for number, (key, rows) in enumerate(methods):
        at = rows["labels"].map(counts.index).to_numpy() + 0.4 * ((number + 0.5) / len(methods) - 0.5)
        style = styles[str(key)]
        axes.vlines(at, rows["low"], rows["high"], style["color"], alpha=0.3, linewidth=1)
        # Means over different tasks are not one curve.
        stretches = np.flatnonzero(np.diff(rows["tasks"])) + 1
        for x, y in zip(np.split(at, stretches), np.split(rows[value].to_numpy(), stretches), strict=True):
            (handles[str(key)],) = axes.plot(x, y, markersize=3.5, linewidth=1.2, **style)
    if value == "difference":
        axes.axhline(0, color="black", linewidth=0.7)
    tasks = points[points["task"] == MEAN].groupby("labels")["tasks"].max()
    ticks = [f"{each}\n({tasks[each]})" if each in tasks else each for each in counts]
    axes.set_xticks(range(len(counts)), ticks)
    axes.set_xlabel("labelled people" + " (tasks)" * bool(len(tasks)))
    axes.set(xlim=(-0.4 + (value == "difference"), counts.index(ALL) + 0.4))
    return handles


def _styles(results: BenchmarkResults) -> dict[str, dict]:
    """A model's rows share a colour."""
    styles = {
        "tangent ridge": {"color": "black", "marker": "s"},
        "Pearson ridge": {"color": "#9aa3af", "marker": "s"},
    }
    for key in (each.name for each in results.methods):
        if key not in styles:
            colour = COLOURS[(len(styles) - 2) // 3 % len(COLOURS)]
            styles[key] = {"color": colour, "marker": "o"}
            styles[controls_of(key)[0].name] = {"color": colour, "marker": "^", "linestyle": "--"}
            styles[controls_of(key)[1].name] = {"color": colour, "marker": "x", "linestyle": ":"}
    return styles
