"""sweep and doctor."""

import argparse

from parcelle.cli.arguments import Commands, add_command, add_data, add_overrides
from parcelle.core.errors import ParcelleError


def register(commands: Commands) -> None:
    parser = add_command(commands, "sweep", _sweep)
    parser.add_argument("sweep", metavar="SWEEP", help="a YAML file, or a shipped name such as kernel")
    add_data(parser)
    parser.add_argument(
        "--eval-data",
        action="append",
        metavar="CORPUS",
        help="the labelled scans that score each trial; default: --data",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the report")
    parser.add_argument("--name", help="the name to register the winner under; default: sweep-SWEEP")
    add_overrides(parser, "keys of the sweep, of pretraining or, after `recipe.`, of the recipe")

    add_overrides(
        add_command(commands, "doctor", _doctor),
        "the cluster keys, train.precision and train.zero_stage of the run that you plan",
    )


def _sweep(arguments: argparse.Namespace) -> None:
    """Run a grid of ablations or a search, and register the winner. Repeat the command to resume."""
    from parcelle.sweeps.config import load_sweep

    plan, pretraining, _ = load_sweep(arguments.sweep, arguments.overrides)
    plan.config({}, pretraining)  # Refuse a mistyped key before the slow imports.
    from parcelle.report.sweep import differences_table, summary_table, verdict
    from parcelle.workflows.sweep import sweep

    results = sweep(
        arguments.sweep,
        arguments.data,
        arguments.out,
        arguments.overrides,
        arguments.eval_data,
        arguments.name,
    )
    print("Synthetic data. " * results.synthetic + verdict(results))
    if results.summary is not None:
        print(summary_table(results).to_string(index=False, float_format="{:.3f}".format))
        if not (differences := differences_table(results)).empty:
            print(f"\nHow much the rows differ, where 0 is not at all:\n{differences.to_string(index=False)}")
    if failed := (results.trials["status"] == "failed").sum():
        print(f"{failed} trial(s) failed; the report says why.")
    print(
        f"Report: {arguments.out}/report.html. Best pretrained model: {results.registered or 'not registered'}"
    )


def _doctor(arguments: argparse.Namespace) -> None:
    """Run 20 real training steps across every node, and check devices, storage and MLflow."""
    from parcelle.pretraining.health import Check
    from parcelle.workflows.doctor import doctor

    def show(check: Check) -> None:
        print(f"{'ok' if check.passed else 'FAILED':<7}{check.name:<12}{check.detail}", flush=True)

    if failed := [check.name for check in doctor(arguments.overrides, show) if not check.passed]:
        raise ParcelleError(f"These checks failed: {', '.join(failed)}.")
