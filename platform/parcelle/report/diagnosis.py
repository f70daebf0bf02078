"""The folder that `finetune` and `evaluate` write, and their summary for a terminal."""

from importlib.metadata import version
from platform import python_version
from typing import Any

import pandas as pd

from parcelle.core.storage import Location
from parcelle.evaluation.brain_age import PARTS
from parcelle.evaluation.chance import TESTED_PENALTIES
from parcelle.evaluation.metrics import METRICS
from parcelle.evaluation.results import Results
from parcelle.evaluation.scoreboard import DRAWS, POWER
from parcelle.heads.ridge import INNER_FOLDS, MOST_EXACT, PENALTIES
from parcelle.report import diagnosis_tables
from parcelle.report.page import Page, readable
from parcelle.report.references import atlas_credit, cited_in, cohort_credit
from parcelle.report.text import paragraphs, render, sentences
from parcelle.study.folds import LEAST_FOR_REFERENCE

_CONSTANTS: dict[str, Any] = {
    "DRAWS": DRAWS,
    "INNER_FOLDS": INNER_FOLDS,
    "LEAST_FOR_REFERENCE": LEAST_FOR_REFERENCE,
    "METRICS": METRICS,
    "MOST_EXACT": MOST_EXACT,
    "MOST_PATTERNS": 24,
    "PARTS": PARTS,
    "PENALTIES": PENALTIES,
    "POWER": POWER,
    "TESTED_PENALTIES": TESTED_PENALTIES,
    "UNITS": diagnosis_tables.UNITS,
}


def write_results(results: Results, folder: Location) -> None:
    page, metrics = diagnosis_page(results), results.metrics()
    every = pd.concat(results.predictions(key).assign(method=name) for key, name in results.titles.items())
    (folder / "metrics.json").write_json(metrics)
    (folder / "predictions.parquet").write(results.predictions("model").to_parquet(index=False))
    (folder / "all_predictions.parquet").write(every.to_parquet(index=False))
    page.save(folder)


def diagnosis_page(results: Results) -> Page:
    from parcelle.report import brain_figures, diagnosis_figures  # A result prints without matplotlib.

    text = methods(results)
    references = cited_in(" ".join(text))
    page = Page(
        "diagnosis.html",
        results.synthetic,
        results.study.scans.restored,
        results=results,
        methods=text,
        references=references,
        draw=diagnosis_figures,
        brain=brain_figures,
        show=diagnosis_tables,
        readable=readable,
        **_CONSTANTS,
    )
    page.add_table("folds", results.by_fold())
    page.files["methods.txt"] = "\n\n".join([*text, "References", "\n".join([*references, ""])]).encode()
    return page


def methods(results: Results) -> list[str]:
    """Paragraphs for a manuscript."""
    lookups = {
        "atlas_credit": atlas_credit,
        "cohort_credit": cohort_credit,
        "python_version": python_version,
        "version_of": version,
    }
    return paragraphs(render("diagnosis_methods.html", results=results, **lookups, **_CONSTANTS))


def summary_html(results: Results) -> str:
    """The three answers and the main scores, for a notebook."""
    table = diagnosis_tables.summary(results)
    return render("diagnosis_notebook.html", results=results, table=table, **_CONSTANTS)


def findings(results: Results, part: str) -> list[str]:
    """The page's `verdict`, its paragraph on each part's `contribution`, or its `warnings`, as plain text."""
    return sentences("diagnosis_findings.html", part, results=results, **_CONSTANTS)
