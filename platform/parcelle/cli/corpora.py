"""Commands that make and examine corpora."""

import argparse

from parcelle.cli.arguments import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "ingest", _ingest)
    parser.add_argument("source", metavar="SOURCE", help="a table of scans")
    parser.add_argument("--out", required=True, metavar="CORPUS")


def _ingest(arguments: argparse.Namespace) -> None:
    """Read scans into a corpus."""
    from parcelle.workflows.ingest import ingest

    print(ingest(arguments.source, arguments.out))
