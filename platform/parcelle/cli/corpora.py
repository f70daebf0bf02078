"""Commands that make and examine corpora."""

import argparse
import json
import re
from typing import TYPE_CHECKING, Any

from parcelle.cli.arguments import Commands, add_command

if TYPE_CHECKING:
    import pandas as pd

    from parcelle.data.corpus import Corpus

_MOST_ROWS = 30


def register(commands: Commands) -> None:
    parser = add_command(commands, "fetch", _fetch)
    parser.add_argument("dataset", metavar="DATASET", help="abide")
    parser.add_argument("--out", required=True, metavar="CORPUS")
    parser.add_argument("--atlas", action="append", metavar="NAME", help="default: cc200; may be repeated")
    parser.add_argument("--subjects", type=int, metavar="N", help="only the first N people")
    parser.add_argument("--downloads", metavar="DIR", help="default: downloads in PARCELLE_HOME")
    parser.add_argument("--url", help="a mirror of the ABIDE_Initiative folder")

    _add_ingest_options(add_command(commands, "ingest", _ingest))

    parser = add_command(commands, "inspect", _inspect)
    parser.add_argument("data", nargs="+", metavar="CORPUS")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    parser.add_argument("--out", metavar="DIR", help="write an HTML report to this folder, or .html file")
    parser.add_argument("--label", metavar="COLUMN", help="default: diagnosis, or another usual name")
    for name, meaning in (("--different", "two people"), ("--same", "one person")):
        text = f"record that these IDs are {meaning}; may be repeated"
        parser.add_argument(name, nargs=2, action="append", default=[], metavar=("A", "B"), help=text)


def _add_ingest_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source", metavar="SOURCE", help="a pipeline's output folder, or a table with path, subject and atlas"
    )
    add("--out", required=True, metavar="CORPUS", help="a new folder, or a corpus to add to")
    add("--phenotypes", action="append", metavar="TABLE", help="CSV, TSV or xlsx; may be repeated")
    add("--atlas", metavar="NAME", help="name the atlas, or choose one of several")
    add("--cohort", metavar="NAME", help="the study; default: the corpus's, or its folder's name")
    add("--skip-invalid", action="store_true", help="leave out and record the files that can't be read")

    add = parser.add_argument_group("when the files don't say").add_argument
    add("--pattern", help="where paths have their IDs, as in '{site}/{subject}_run{run}.csv'")
    add(
        "--include", action="append", default=[], metavar="GLOB", help="read only such files; may be repeated"
    )
    add("--id-column", metavar="COLUMN", help="the phenotypes' column of subjects")
    add(
        "--layout", choices=("time-by-region", "region-by-time"), help="rows and columns of unlabelled series"
    )
    add("--fisher-z", action="store_true", help="matrices hold Fisher z")
    add("--variable", metavar="NAME", help="the array to read from .mat and .npz files")
    add("--tr", type=float, metavar="SECONDS", help="the repetition time")

    add = parser.add_argument_group("task blocks").add_argument
    add(
        "--events",
        nargs="?",
        const=True,
        default=False,
        metavar="DIR",
        help="cut runs by the events.tsv in SOURCE or DIR",
    )
    add("--delay", type=float, default=0.0, metavar="SECONDS", help="shift blocks for the haemodynamic lag")


def _fetch(arguments: argparse.Namespace) -> None:
    """Download a public dataset into a corpus."""
    from parcelle.workflows.fetch import fetch

    options = _options(arguments)
    _print_corpus(fetch(atlases=options.pop("atlas") or ["cc200"], **options))


def _ingest(arguments: argparse.Namespace) -> None:
    """Read a pipeline's scans, and their phenotypes, into a corpus."""
    from parcelle.workflows.ingest import ingest

    _print_corpus(ingest(**_options(arguments)))


def _inspect(arguments: argparse.Namespace) -> None:
    """Count what corpora hold, and find bad scans, confounds and duplicate people."""
    from parcelle.workflows.inspect import inspect

    found = inspect(**{name: value for name, value in _options(arguments).items() if name != "json"})
    if arguments.json:
        print(json.dumps(found.to_json(), indent=1))
        return
    print(f"{found.extent}{' (synthetic data)' * found.synthetic}")
    sites, link = found.counts("site"), found.confounding
    if link:
        sites = sites.join(link.counts.add_prefix("with label ").astype("Int64"), on="site")
    for table in (found.atlases, found.counts("label"), sites):
        _print_table(table)
    if link:
        print(f"\nLabel and site: Cramér's V {link.cramers_v:.2f}, p = {link.p_value:.2g}.")
    _print_table(found.duplicates.drop(columns=["overruled", "labels_differ"]).dropna(axis=1, how="all"))
    print()
    for finding in found.findings or ["The checks found nothing wrong."]:
        print(_printable(f"- {finding}"))
    if found.findings and not arguments.out:
        print("Add --out DIR for a report that lists them.")


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name != "run"}


def _print_corpus(corpus: "Corpus") -> None:
    from parcelle.data.wording import counted

    index = corpus.index
    people = counted(len(index.drop_duplicates(["cohort", "subject"])), "person", "people")
    atlases = ", ".join(f"{name} ({atlas.regions} regions)" for name, atlas in corpus.atlases.items())
    print(_printable(f"{corpus.location} has {counted(len(index), 'scan')} of {people}, on {atlases}."))
    if dead := int((index["dead_regions"] > 0).sum()):
        print(f"Scans with regions that have no signal, and are masked: {dead:,}. See `parcelle inspect`.")


def _print_table(table: "pd.DataFrame") -> None:
    if len(table):
        shown = table.head(_MOST_ROWS).astype(object).where(table.notna(), "–").map(_printable)
        print(f"\n{shown.rename(columns=_printable).to_string(index=False)}")
    if len(table) > _MOST_ROWS:
        print(f"and {len(table) - _MOST_ROWS:,} more")


def _printable(value: object) -> str:
    """Text from a user's table must not drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value))
