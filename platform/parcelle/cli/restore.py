"""The command that restores scans."""

import argparse

from parcelle.cli.arguments import MODEL_HELP, Commands, add_command, options_of
from parcelle.core.wording import counted, printable

_LISTED = 20


def register(commands: Commands) -> None:
    parser = add_command(commands, "restore", _restore)
    parser.add_argument("model", metavar="MODEL", help=f"a restorer: {MODEL_HELP}")
    parser.add_argument("--data", required=True, metavar="CORPUS", help="the scans to restore")
    parser.add_argument("--out", required=True, metavar="CORPUS", help="a new folder")
    parser.add_argument("--shrink", action="store_true", help="also estimate what a long scan would show")
    parser.add_argument("--atlas", metavar="NAME", help="carry the scans to this atlas")
    parser.add_argument(
        "--geometry", metavar="FILE", help="that atlas's label image or centres, if it is not built in"
    )
    parser.add_argument("--where", metavar="FILTER", help='only some scans, as in "motion < 0.3"')


def _restore(arguments: argparse.Namespace) -> None:
    """Fill in dead regions, steady short scans, or carry scans to another atlas."""
    from parcelle.workflows.restore import restore

    corpus = restore(**options_of(arguments))
    scans, restored = corpus.scans, corpus.restored
    assert restored
    print(f"Wrote {counted(len(scans), 'scan')} to {corpus.location}. {restored}")
    if (errors := scans["expected_error"][scans["expected_error"] > 0]).size:
        print(
            f"An estimated connection is typically off by {errors.median():.3f}, and in the worst scan by "
            f"{errors.max():.3f}. See the column expected_error."
        )
    if arguments.shrink and (matrices := int((~scans["shrunk"]).sum())):
        print(f"Not shrunk: {counted(matrices, 'scan')} without a time series.")
    if missing := int((scans["missing_regions"] > 0).sum()):
        print(
            f"Regions that nothing covers stay missing: up to {scans['missing_regions'].max()} "
            f"in each of {counted(missing, 'scan')}."
        )
    for scan, reason in list(restored.left_out.items())[:_LISTED]:
        print(f"Left out {printable(scan)}: {reason}.")
    if len(restored.left_out) > _LISTED:
        print(
            f"Left out {len(restored.left_out) - _LISTED:,} more. All are listed in the corpus's manifest.json."
        )
