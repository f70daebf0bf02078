"""The tables of a diagnostic report as they are shown. Their files keep the plain numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from parcelle.core.wording import printable
from parcelle.evaluation.demographics import ALL
from parcelle.evaluation.methods import Method
from parcelle.evaluation.metrics import METRICS
from parcelle.evaluation.results import Results
from parcelle.report.page import readable
from parcelle.report.text import MISSING, interval, number, p_value, stacked

UNITS = {"person": "people", "visit": "visits", "scan": "recordings"}
"""What is scored, by the recipe's `unit`."""
_STRONGEST_SHOWN = 10


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def metric_title(results: Results, metric: str | None = None) -> str:
    """The title of `metric`, or else of the main one. An error is in the label's unit."""
    metric = metric or results.board.metric
    unit = results.unit or f"units of {results.study.target.name}"
    return with_unit(METRICS[metric].title, unit if metric == "mae" else "")


def summary(results: Results) -> pd.DataFrame:
    """The main methods' main scores, narrow enough for a terminal."""
    board, rows = results.board, []
    others = [name for name in ("auc", "sensitivity", "specificity", "r") if name != board.metric]
    for method in results.main_methods:
        found = board.estimates(method)
        main = {f"{metric_title(results)}, 95% interval": interval(**vars(found[board.metric]))}
        rest = {METRICS[name].title: number(found[name].value) for name in others if name in found}
        rows.append({"method": method.name} | main | rest)
    return pd.DataFrame(rows)


def aligned(table: pd.DataFrame) -> str:
    """A table of text, in columns."""
    rows = [[printable(cell) for cell in row] for row in (list(table), *table.to_numpy().tolist())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def scores(results: Results, methods: Sequence[Method]) -> pd.DataFrame:
    board = results.board
    return pd.DataFrame(
        {"method": method.name}
        | {
            metric_title(results, name): stacked(**vars(each))
            for name, each in board.estimates(method).items()
        }
        for method in methods
    )


def comparisons(table: pd.DataFrame) -> pd.DataFrame:
    differences = [interval(row.difference, row.low, row.high, "+") for row in table.itertuples()]
    shown = table.drop(columns=["metric", "low", "high"]).assign(difference=differences)
    return readable(
        shown.assign(**{name: table[name].map(p_value) for name in ("p", "p_holm") if name in table})
    )


def subgroups(results: Results, table: pd.DataFrame, column: str) -> pd.DataFrame:
    """`table` has two rows for each group: the model's, and the linear model's."""
    cells = [interval(row.value, row.low, row.high) for row in table.itertuples()]
    shown = table[[column]][::2].assign(people=table["people"].map(_count), model=cells[::2])
    if not results.board.same("model", results.plain):
        shown[results.titles[results.plain]] = cells[1::2]
    return shown


def strongest(table: pd.DataFrame) -> pd.DataFrame:
    """The first regions or connections, with each region's network and centre under its name."""
    table = table.head(_STRONGEST_SHOWN)
    shown = table.assign(**{key: table[key].map("{:.0%}".format) for key in table if "folds" in key})
    for end in ("", "other_"):
        name, *place = (f"{end}{column}" for column in ("region", "network", "x", "y", "z"))
        if place[0] in table:
            shown[name] = [_with_place(*row) for row in table[[name, *place]].to_numpy()]
            shown = shown.drop(columns=place)
    return readable(shown)


def _with_place(name: str, network: str, *centre: float) -> str:
    if pd.isna(network):
        return name
    return f"{name}\n{network}, MNI " + ", ".join(str(round(mm)).replace("-", "−") for mm in centre)


def gaps(table: pd.DataFrame, unit: str) -> pd.DataFrame:
    """The brain-age gap by group. A grouping's name and test stand in its first row only."""
    first = ~table["by"].duplicated()
    shown = table[["by", "group"]].assign(
        people=table["people"].map(_count),
        by=table["by"].where(first, ""),
        corrected_gap=[interval(row.corrected_gap, row.low, row.high, "+") for row in table.itertuples()],
        test=table["test"].where(first, ""),
        p=table["p"].map(p_value).where(first, ""),
    )
    return shown.rename(columns={"corrected_gap": with_unit("corrected gap", unit)})


def demographics(table: pd.DataFrame, units: Mapping[str, str]) -> pd.DataFrame:
    """Everyone, the classes and the sites, each kind of group followed by its tests."""
    names = [name.removesuffix("_test") for name in table if name.endswith("_test") and name != "class_test"]
    rows = []
    for compared, part in table.groupby(table["compared"].fillna(ALL), sort=False):
        if compared == "classes at the site":
            continue
        for row in part.to_dict("records"):
            group = row["site" if compared == "sites" else "class"]
            rows.append(
                {"group": group, "people": _count(row["people"])} | {n: _described(row, n) for n in names}
            )
        if compared != ALL:
            tests = part.iloc[0]
            mix = f"classes {p_value(tests['class_p'])}" if pd.notna(tests.get("class_p")) else ""
            rows.append(
                {"group": f"p, between {compared}", "people": mix}
                | {name: p_value(tests[f"{name}_p"]) for name in names}
            )
    return pd.DataFrame(rows).rename(columns={name: with_unit(name, units.get(name, "")) for name in names})


def _described(row: dict[Any, Any], name: str) -> str:
    """A variable's mean and spread, or the number of people in each of its categories."""
    if f"{name}_mean" in row:
        moments = (row[f"{name}_mean"], row[f"{name}_sd"])
        digits = 1 if abs(moments[0]) >= 10 else 2
        return " ± ".join(f"{each:,.{digits}f}" for each in moments if pd.notna(each)) or MISSING
    counts = {key.removeprefix(f"{name}: "): n for key, n in row.items() if key.startswith(f"{name}: ")}
    return ", ".join(f"{level}: {count:,}" for level, count in counts.items() if pd.notna(count)) or MISSING


def _count(people: Any) -> str:
    return MISSING if pd.isna(people) else f"{int(people):,}"
