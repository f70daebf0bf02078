"""Commands that make, test, compare and use diagnostic models."""

import argparse
from typing import TYPE_CHECKING

from parcelle.cli.arguments import (
    MODEL_HELP,
    Commands,
    add_command,
    add_data,
    add_overrides,
    is_override,
    options_of,
)
from parcelle.cli.printing import print_table
from parcelle.core.wording import printable

if TYPE_CHECKING:
    from parcelle.evaluation.results import Results


def register(commands: Commands) -> None:
    parser = add_command(commands, "finetune", _finetune)
    parser.add_argument("recipe", metavar="RECIPE", help="a YAML file, or a shipped name such as abide")
    parser.add_argument(
        "--model",
        action="append",
        help=f"{MODEL_HELP}; repeat it to compare models (default: tangent ridge alone)",
    )
    parser.add_argument(
        "--name",
        help="register the fine-tuned model under this name (default: MODEL-RECIPE, or linear-RECIPE)",
    )
    _add_common(parser, "DIR", "the folder for the report and the model", "recipe keys, as in folds.count=10")
    frozen = (
        ("predict", _predict, "FILE", "a .csv, .tsv, .xlsx or .parquet file"),
        ("evaluate", _evaluate, "DIR", "the folder for the report"),
        ("calibrate", _calibrate, "DIR", "the folder for the calibrated model"),
    )
    for name, run, out, about_out in frozen:
        parser = add_command(commands, name, run)
        parser.add_argument("model", metavar="MODEL", help=f"a model with a head: {MODEL_HELP}")
        parser.add_argument("--target", metavar="RECIPE", help="the head to use, if the model has several")
        parser.add_argument("--site", metavar="NAME", help="the site of all the scans, in place of a column")
        _add_common(
            parser, out, about_out, "data.where, data.atlases, and recipe keys that say how columns are read"
        )
    parser.add_argument(
        "--controls",
        metavar="FILTER",
        help="learn only from the controls that this filter picks, as in \"dx == 'HC'\"",
    )

    parser = add_command(commands, "benchmark", _benchmark)
    parser.add_argument("suite", metavar="SUITE", help="a YAML file, or a shipped name: synthetic or public")
    parser.add_argument(
        "--model", action="extend", nargs="+", required=True, help=f"one or more: {MODEL_HELP}"
    )
    parser.add_argument(
        "--data", metavar="DIR", help="the folder of the suite's corpora (default: that of the suite's file)"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the report")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")
    add_overrides(parser, "keys of the suite, or of every task's recipe")


def _add_common(parser: argparse.ArgumentParser, out: str, about_out: str, about_keys: str) -> None:
    add_data(parser)
    parser.add_argument("--out", required=True, metavar=out, help=about_out)
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")
    add_overrides(parser, about_keys)


def _finetune(arguments: argparse.Namespace) -> None:
    """Test a pretrained or a linear model on labelled scans, and fit it for new people."""
    from parcelle.study.recipe import load_recipe

    load_recipe(arguments.recipe, arguments.overrides)  # Refuse a mistyped key before the slow imports.
    from parcelle.workflows.finetune import finetune

    results = finetune(
        arguments.recipe,
        arguments.model,
        arguments.data,
        arguments.out,
        arguments.overrides,
        arguments.name,
        arguments.overwrite,
    )
    print_results(results, arguments.out)


def _predict(arguments: argparse.Namespace) -> None:
    """Score new scans, and predict the label of those that pass the checks."""
    from parcelle.heads.status import counts_of
    from parcelle.workflows.predict import predict

    table = predict(**options_of(arguments))
    synthetic = " (synthetic data)" * ("synthetic" in table)
    print(f"Wrote {len(table):,} rows{synthetic} to {arguments.out}: {counts_of(table['status'])}.")
    for (status, reason), count in table[["status", "reason"]].value_counts().head(5).items():
        print(printable(f"{count:,} {status}: {reason.removesuffix('.')}."))


def _calibrate(arguments: argparse.Namespace) -> None:
    """Adapt a model to a new site, pipeline or atlas, from a few labelled people or from controls."""
    from parcelle.workflows.calibrate import calibrate

    done = calibrate(**options_of(arguments)).facts["calibrated_on"]
    print(
        printable(f"Calibrated for {', '.join(done['atlases'])} on {done['people']} people: {arguments.out}")
    )


def _evaluate(arguments: argparse.Namespace) -> None:
    """Score a fine-tuned model on an outside cohort."""
    from parcelle.workflows.evaluate import evaluate

    results = evaluate(**options_of(arguments))
    print_results(results, arguments.out)


def print_results(results: "Results", out: str) -> None:
    """The verdict, a small table, and where the report is."""
    from parcelle.core.storage import Location
    from parcelle.report.diagnosis import findings
    from parcelle.report.diagnosis_tables import aligned, summary

    print("Synthetic data. " * results.synthetic + "\n".join(findings(results, "verdict")), end="\n\n")
    for paragraph in findings(results, "contribution"):
        print(paragraph, end="\n\n")
    print(aligned(summary(results)))
    for warning in findings(results, "warnings"):
        print(f"\n{warning}")
    print(f"\nReport: {Location.of(out) / 'report.html'}")


def _benchmark(arguments: argparse.Namespace) -> None:
    """Compare models on a suite of tasks, from no labels to all, and say which to use."""
    from parcelle.core.storage import Location
    from parcelle.report.benchmark import findings, summary
    from parcelle.workflows.benchmark import benchmark

    # argparse hands --model every word after it, key=value too.
    settings = [word for word in arguments.model if is_override(word)]
    arguments.model = [word for word in arguments.model if word not in settings]
    arguments.overrides = [*arguments.overrides, *settings]
    results = benchmark(**options_of(arguments))
    print("Synthetic data. " * results.synthetic, end="")
    print(*findings(results, "verdict"), *findings(results, "pretraining"), sep="\n")
    print("\nAUC or r, as a mean over tasks:", end="")
    print_table(summary(results))
    for note in findings(results, "warnings"):
        print(f"\n{note}")
    print(f"\nReport: {Location.of(arguments.out) / 'report.html'}")
