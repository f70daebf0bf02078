"""Commands that make and examine corpora."""

import argparse
import json

from parcelle.cli.arguments import Commands, add_command, options_of
from parcelle.cli.printing import print_corpus, print_table
from parcelle.core.wording import printable


def register(commands: Commands) -> None:
    parser = add_command(commands, "fetch", _fetch)
    parser.add_argument("dataset", metavar="DATASET", help="so far only abide")
    parser.add_argument("--out", required=True, metavar="CORPUS", help="a new folder, or a corpus to add to")
    parser.add_argument(
        "--atlas",
        action="append",
        metavar="NAME",
        help="cc200 (the default), aal, cc400, dosenbach160, ez, ho or tt; may be repeated",
    )
    parser.add_argument(
        "--subjects", type=int, metavar="N", help="only the first N people; a later run adds the rest"
    )
    parser.add_argument(
        "--downloads",
        metavar="DIR",
        help="where to keep the files, such as nilearn_data; default: downloads in PARCELLE_HOME",
    )
    parser.add_argument("--url", help="a mirror of the ABIDE_Initiative folder")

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

    add_command(commands, "atlases", _atlases)

    parser = add_command(commands, "inspect", _inspect)
    parser.add_argument("data", nargs="+", metavar="CORPUS", help="one or more corpora to check together")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    parser.add_argument("--out", metavar="DIR", help="write an HTML report to this folder, or .html file")
    parser.add_argument(
        "--label",
        metavar="COLUMN",
        help="the label to count and to compare with the site; default: diagnosis, or another usual name",
    )
    for name, meaning in (("--different", "two people"), ("--same", "one person")):
        text = f"record that these IDs are {meaning}; may be repeated"
        parser.add_argument(name, nargs=2, action="append", default=[], metavar=("A", "B"), help=text)


def _fetch(arguments: argparse.Namespace) -> None:
    """Download a public dataset into a corpus."""
    from parcelle.workflows.fetch import fetch

    options = options_of(arguments)
    print_corpus(fetch(atlases=options.pop("atlas") or ["cc200"], **options))


def _synth(arguments: argparse.Namespace) -> None:
    """Write a synthetic cohort with a planted disorder."""
    from parcelle.workflows.synth import synth

    corpus = synth(**options_of(arguments))
    print(f"Wrote {len(corpus.index)} synthetic scans to {corpus.location}")


def _atlases(arguments: argparse.Namespace) -> None:
    """List the atlases whose geometry is built in."""
    from parcelle.atlases.catalogue import list_built_in

    for name, regions, source in [("name", "regions", "source"), *list_built_in()]:
        print(f"{name:16}{regions:>7}  {source}")
    print(
        "\nFor plain schaefer100 and the like, ingest finds the order of regions from the scans."
        "\nFor any other atlas, give ingest --geometry."
    )


def _inspect(arguments: argparse.Namespace) -> None:
    """Count what corpora hold, and find bad scans, confounds and duplicate people."""
    from parcelle.workflows.inspect import inspect

    found = inspect(**{name: value for name, value in options_of(arguments).items() if name != "json"})
    if arguments.json:
        print(json.dumps(found.to_json(), indent=1))
        return
    print(f"{found.extent}{' (synthetic data)' * found.synthetic}")
    for restored in filter(None, (corpus.restored for corpus in found.corpora)):
        print(printable(restored), "Volumes and dead regions are given as they were measured.")
    sites, link = found.counts("site"), found.confounding
    if link:
        sites = sites.join(link.counts.add_prefix("with label ").astype("Int64"), on="site")
    print_table(found.atlases)
    print("", *map(printable, found.geometry["about_geometry"].unique()), sep="\n")
    for table in (found.fits, found.counts("label"), sites):
        print_table(table)
    if link:
        print(f"\nLabel and site: Cramér's V {link.cramers_v:.2f}, p = {link.p_value:.2g}.")
    if len(found.motion):
        print("\nThe connections' correlations with head motion, within sites:", end="")
        print_table(found.motion.round(3))
    print_table(found.duplicates.drop(columns=["overruled", "labels_differ"]).dropna(axis=1, how="all"))
    print()
    for finding in found.findings or ["The checks found nothing wrong."]:
        print(printable(f"- {finding}"))
    if found.findings and not arguments.out:
        print("Add --out DIR for a report that lists them.")
