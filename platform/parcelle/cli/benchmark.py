"""The command that compares models."""

import argparse
import re

from parcelle.cli.arguments import MODEL_HELP, Commands, add_command, add_overrides, options_of
from parcelle.cli.printing import print_table, printable


def register(commands: Commands) -> None:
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


def _benchmark(arguments: argparse.Namespace) -> None:
    """Compare models on a suite of tasks, from no labels to all, and say which to use."""
    from parcelle.core.storage import Location
    from parcelle.report.benchmark import pretraining, summary, verdict, warnings
    from parcelle.workflows.benchmark import benchmark

    # argparse hands --model every word after it, key=value too.
    settings = [word for word in arguments.model if re.match(r"\w[\w.]*=", word)]
    arguments.model = [word for word in arguments.model if word not in settings]
    arguments.overrides = [*arguments.overrides, *settings]
    results = benchmark(**options_of(arguments))
    for sentence in ["Synthetic data. " * results.synthetic + verdict(results), *pretraining(results)]:
        print(printable(sentence))
    print("\nAUC or r, as a mean over tasks:", end="")
    print_table(summary(results))
    for note in warnings(results):
        print(f"\n{printable(note)}")
    print(f"\nReport: {Location.of(arguments.out) / 'report.html'}")
