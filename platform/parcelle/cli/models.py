"""Commands that list, show, promote and export registered models."""

import argparse
import json
from datetime import datetime

from parcelle.cli.arguments import MODEL_HELP, Commands, add_command, list_commands
from parcelle.core.wording import printable

_LISTED = ("kind", "atlases", "heads", "score")


def register(commands: Commands) -> None:
    group = commands.add_parser(
        "models",
        description="List, show, promote and export registered models.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    actions = group.add_subparsers(metavar="ACTION", required=True, help="one of those below")
    add_command(actions, "list", _list).add_argument("--json", action="store_true", help="print JSON")

    parser = add_command(actions, "show", _show)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON, with every setting")

    parser = add_command(actions, "promote", _promote)
    parser.add_argument("model", metavar="MODEL", help="NAME, NAME@ALIAS or models:/NAME/VERSION")
    parser.add_argument("alias", metavar="ALIAS", help="a word such as champion")

    parser = add_command(actions, "export", _export)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("out", metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--as-patient-data",
        action="store_true",
        help="export a model that could reveal who it was trained on, such as one with heads",
    )
    parser.add_argument(
        "--all-heads",
        action="store_true",
        help="keep the other heads that a fine-tuned model has from its parent",
    )
    group.epilog = list_commands("actions", actions.choices.values())


def _list(arguments: argparse.Namespace) -> None:
    """List every registered version."""
    from dataclasses import asdict

    from parcelle.tracking.client import shown_uri
    from parcelle.tracking.registry import versions as registered

    versions = registered()
    if arguments.json:
        print(json.dumps([asdict(version) for version in versions], indent=1))
        return
    print(f"{len(versions)} model version(s) at {shown_uri()}")
    rows = [["model", *_LISTED, "date", ""]] * bool(versions)
    for version in versions:
        notes = [f"@{alias}" for alias in version.aliases]
        notes += ["(synthetic scans)"] * (version.tags.get("synthetic") == "True")
        told = [printable(version.tags.get(key) or "–") for key in _LISTED]
        rows.append(
            [version.uri, *told, f"{datetime.fromtimestamp(version.created):%Y-%m-%d %H:%M}", " ".join(notes)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _show(arguments: argparse.Namespace) -> None:
    """Describe a model's data, atlases, heads and scores."""
    from parcelle.report.model_card import description
    from parcelle.workflows.models import show_model

    summary = show_model(arguments.model)
    if arguments.json:
        print(json.dumps(summary, indent=1))
        return
    for title, lines in description(summary).items():
        print(title, *lines, sep="\n  ")


def _promote(arguments: argparse.Namespace) -> None:
    """Point an alias, such as champion, at a version."""
    from parcelle.workflows.models import promote_model

    version = promote_model(arguments.model, arguments.alias)
    print(f"{version.name}@{arguments.alias} is now {version.uri}")


def _export(arguments: argparse.Namespace) -> None:
    """Write a model and its model card to a folder, if it is safe to share."""
    from parcelle.workflows.models import export_model

    export_model(arguments.model, arguments.out, arguments.as_patient_data, arguments.all_heads)
    print(f"Exported {arguments.model} to {arguments.out}{' as patient data' * arguments.as_patient_data}")
