"""The command that reads a lab's files into a corpus."""

import argparse

from parcelle.cli.arguments import Commands, add_command, options_of
from parcelle.cli.printing import print_corpus


def register(commands: Commands) -> None:
    parser = add_command(commands, "ingest", _ingest)
    add = parser.add_argument
    add(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="a pipeline's output folder, a file of one or several people, or a table of paths",
    )
    add("--out", required=True, metavar="CORPUS", help="a new folder, or a corpus to add to")
    add(
        "--phenotypes",
        action="append",
        metavar="TABLE",
        help="a table of people (CSV, TSV or xlsx) or a BIDS folder; may be repeated",
    )
    add(
        "--atlas",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="name the scans' atlas, or choose one of several; "
        "for images, the atlases to apply (default: those of --geometry)",
    )
    add(
        "--geometry",
        action="append",
        default=[],
        metavar="[ATLAS=]FILE",
        help="where an atlas's regions lie: a label image in MNI space or a table of centres, "
        "or for CIFTI a .dlabel.nii; may be repeated",
    )
    add(
        "--cohort",
        metavar="NAME",
        help="the study's name, which keeps its IDs apart from other studies', or the corpus's own if they are the "
        "same people; "
        "default: the corpus's cohort, or its folder's name",
    )
    add("--update-phenotypes", action="store_true", help="let the tables change stored phenotypes")
    add("--skip-invalid", action="store_true", help="leave out and record the files that can't be read")

    add = parser.add_argument_group("when the files don't say").add_argument
    add(
        "--pattern",
        help="where paths hold subject, visit, task, run, atlas and site, as in '{site}/{subject}_run{run}.csv'; "
        "* is any text within a name, and other files are left out",
    )
    add(
        "--include",
        action="append",
        default=[],
        metavar="GLOB",
        help="read only the files whose name or path matches, as in '*desc-simple*'; may be repeated",
    )
    add("--id-column", metavar="COLUMN", help="the column of subject IDs in the phenotypes")
    add("--nearest-visit", type=int, metavar="DAYS", help="give each scan the nearest visit within DAYS")
    add("--subjects", metavar="FILE", help="the people's IDs in order, if the source only numbers them")
    add(
        "--layout",
        choices=("time-by-region", "region-by-time", "upper-triangle", "lower-triangle"),
        help="the orientation of unlabelled series, or the order of a row of connections",
    )
    add(
        "--columns",
        metavar="FIRST-LAST",
        help="read only these regions, counted from 1, from files that hold several atlases; "
        "name that one with --atlas",
    )
    add("--fisher-z", action="store_true", help="the matrices hold Fisher z")
    add(
        "--matrix-kind",
        metavar="KIND",
        help="what the matrices hold if it is not Pearson's r, in a word such as partial",
    )
    add("--variable", metavar="NAME", help="the array to read from .mat and .npz files")
    add(
        "--tr",
        type=float,
        metavar="SECONDS",
        help="the repetition time; it overrides sidecars, but not a table's tr column",
    )

    add = parser.add_argument_group("fMRIPrep's images").add_argument
    add(
        "--denoise",
        metavar="STRATEGY",
        help="nilearn's simple (the default), scrubbing, compcor or ica_aroma",
    )
    add("--download", action="store_true", help="let nilearn fetch the atlases that have no --geometry")

    add = parser.add_argument_group("task blocks").add_argument
    add(
        "--events",
        nargs="?",
        const=True,
        default=False,
        metavar="DIR",
        help="cut each run into blocks, by the events.tsv files in SOURCE or DIR",
    )
    add(
        "--delay",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="shift blocks for the haemodynamic lag; default: 0",
    )


def _ingest(arguments: argparse.Namespace) -> None:
    """Read a pipeline's scans, and their phenotypes, into a corpus."""
    from parcelle.workflows.ingest import ingest

    if arguments.source is None and len(arguments.atlas) > 1:  # --atlas took the SOURCE that follows it.
        arguments.source = arguments.atlas.pop()
    print_corpus(ingest(**options_of(arguments)))
