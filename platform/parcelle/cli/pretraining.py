"""Commands that pretrain and use a model without labels."""

import argparse

from parcelle.cli.arguments import MODEL_HELP, Commands, add_command, add_data, add_overrides
from parcelle.core.errors import ParcelleError


def register(commands: Commands) -> None:
    parser = add_command(commands, "pretrain", _pretrain)
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a shipped name such as default")
    add_data(parser)
    parser.add_argument("--name", required=True, help="the name to register the model under")
    add_overrides(parser, "pretraining keys, as in train.epochs=10")

    parser = add_command(commands, "embed", _embed)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_data(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="a .parquet, .csv, .tsv or .xlsx file")
    add_overrides(parser, "data.atlases and data.where, which choose scans")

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


def _pretrain(arguments: argparse.Namespace) -> None:
    """Pretrain a model and register it. Repeat the command to resume."""
    from parcelle.pretraining.request import resolve_request

    # Refuse a mistyped key before the slow imports.
    request = resolve_request(arguments.config, arguments.overrides)
    from parcelle.cli.progress import TrainingProgress
    from parcelle.workflows.pretrain import run_request

    with TrainingProgress() as progress:
        version = run_request(request, arguments.data, arguments.name, progress)
    print(
        f"Registered as {version.uri}{' (trained on synthetic scans)' * (version.tags['synthetic'] == 'True')}"
    )


def _embed(arguments: argparse.Namespace) -> None:
    """Write a table of each scan's embedding."""
    from parcelle.corpus.selection_config import parse_selection

    chosen = parse_selection(arguments.overrides)
    from parcelle.workflows.embed import embed

    table = embed(arguments.model, arguments.data, arguments.out, chosen.atlases, chosen.where)
    print(f"Wrote {len(table)} embeddings to {arguments.out}")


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
