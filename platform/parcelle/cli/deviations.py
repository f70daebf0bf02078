"""The command that compares people with the norm."""

import argparse

from parcelle.cli.arguments import MODEL_HELP, Commands, add_command, add_data, add_overrides, options_of


def register(commands: Commands) -> None:
    parser = add_command(commands, "deviations", _deviations)
    parser.add_argument("model", metavar="MODEL", help=f"a model with norms: {MODEL_HELP}")
    add_data(parser)
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the folder for the report and the tables"
    )
    parser.add_argument(
        "--controls", metavar="FILTER", help="each site's healthy people, as in \"dx == 'HC'\""
    )
    parser.add_argument(
        "--by", metavar="COLUMN", help="compare this column's groups, such as diagnoses or visits"
    )
    parser.add_argument(
        "--person", metavar="SUBJECT", help="also write this person's page, which identifies them"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")
    add_overrides(parser, "data.where, data.atlases, and recipe keys that say how columns are read")


def _deviations(arguments: argparse.Namespace) -> None:
    """Show where each person, or a group, departs from healthy people of the same age and sex."""
    from parcelle.core.storage import Location
    from parcelle.report.deviations import findings
    from parcelle.workflows.deviations import deviations

    found = deviations(**options_of(arguments))
    print("Synthetic data. " * found.synthetic + "\n".join(findings(found)))
    if arguments.controls is None and arguments.by is None:
        print("Name each site's healthy people with --controls.")
    print(f"Report: {Location.of(arguments.out) / 'report.html'}")
