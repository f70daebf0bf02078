"""synth, pretrain and embed."""

import argparse

from parcelle.cli.arguments import MODEL_HELP, Commands, add_command, add_data, add_overrides, options_of


def register(commands: Commands) -> None:
    parser = add_command(commands, "synth", _synth)
    parser.add_argument(
        "--scans",
        type=int,
        required=True,
        metavar="N",
        help="the number of people, who have one scan on each atlas",
    )
    parser.add_argument(
        "--atlas",
        action="append",
        default=[],
        dest="atlases",
        metavar="NAME",
        help="a built-in atlas; may be repeated",
    )
    parser.add_argument(
        "--regions", type=int, metavar="N", help="the number of regions, if there is no --atlas; default: 100"
    )
    parser.add_argument(
        "--sites", type=int, default=4, metavar="N", help="the number of sites; default: %(default)s"
    )
    parser.add_argument(
        "--volumes", type=int, default=150, metavar="N", help="the length of a scan; default: %(default)s"
    )
    parser.add_argument(
        "--effect", type=float, default=1.0, help="the disorder's strength; default: 1, none: 0"
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other people and sites")
    parser.add_argument("--hubs", action="store_true", help="plant the disorder where guidance should help")
    parser.add_argument("--out", required=True, metavar="CORPUS", help="a new folder")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier synthetic cohort")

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


def _synth(arguments: argparse.Namespace) -> None:
    """Write a synthetic cohort with a planted disorder."""
    from parcelle.workflows.synth import synth

    corpus = synth(**options_of(arguments))
    print(f"Wrote {len(corpus.index)} synthetic scans to {corpus.location}")


def _pretrain(arguments: argparse.Namespace) -> None:
    """Pretrain a model and register it. Repeat the command to resume."""
    from parcelle.pretraining.request import requested_config

    requested_config(arguments.config, arguments.overrides)  # Refuse a mistyped key before the slow imports.
    from parcelle.cli.progress import TrainingProgress
    from parcelle.workflows.pretrain import pretrain

    with TrainingProgress() as progress:
        version = pretrain(arguments.config, arguments.data, arguments.name, arguments.overrides, progress)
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
