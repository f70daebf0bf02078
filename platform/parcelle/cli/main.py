"""The `parcelle` command."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from parcelle import __version__
from parcelle.cli import (
    autoencoder,
    corpora,
    demo,
    deviations,
    diagnosis,
    ingest,
    models,
    pretraining,
    restore,
)
from parcelle.cli.arguments import list_commands, spread_corpora
from parcelle.cli.log import command_log, logger
from parcelle.core.errors import ParcelleError
from parcelle.core.process import keep_freed_memory

_TASKS = {
    "try it": (demo,),
    "get scans in, and check them": (ingest, corpora),
    "pretrain": (pretraining,),
    "use scans without labels": (restore, deviations),
    "diagnose": (diagnosis,),
    "use an autoencoder": (autoencoder,),
    "keep and share models": (models,),
}
"""The headings of `parcelle --help`, each with the modules whose commands stand under it."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="parcelle",
        description="Pretrain graph foundation models on brain connectomes,\nand test them as diagnostic models.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"parcelle {__version__}")
    commands = parser.add_subparsers(
        metavar="COMMAND", required=True, help="one of those below; add --help for its options"
    )
    sections = []
    for task, modules in _TASKS.items():
        earlier = len(commands.choices)
        for module in modules:
            module.register(commands)
        sections.append(list_commands(task, list(commands.choices.values())[earlier:]))
    parser.epilog = "\n\n".join(sections)
    return parser


def command() -> int:
    """Run `main` as a whole process.

    The garbage collector is held back, since its passes during imports and at exit take a third of a quick command.
    """
    gc.set_threshold(100_000)
    # After a product, OpenBLAS's threads would spin for 2²⁸ cycles, on the cores that our own threads need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    keep_freed_memory()
    for number in (signal.SIGINT, signal.SIGTERM):  # Both unwind and clean up, in a background job too.
        signal.signal(number, signal.default_int_handler)
    try:
        return main()
    finally:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    parser, words = build_parser(), sys.argv[1:] if argv is None else argv
    arguments, rest = parser.parse_known_args(spread_corpora(words))
    # argparse takes a list of positionals only once, but key=value may stand anywhere.
    if rest and (not hasattr(arguments, "overrides") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.overrides = [*arguments.overrides, *rest]
    with command_log(words) as log:
        try:
            _require_lasting(getattr(arguments, "out", None))
            arguments.run(arguments)
        except (ParcelleError, OSError) as error:
            logger.error("parcelle: %s", error, exc_info=True)
            return 1
        except KeyboardInterrupt as stop:
            logger.error("parcelle: %s", str(stop) or "Interrupted.")
            return 130
        except Exception as error:
            if log is None:
                raise
            what = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
            logger.error("parcelle: unexpected %s\nThe details are in %s.", what, log, exc_info=True)
            return 1
    return 0


def _require_lasting(out: str | None) -> None:
    if (
        out
        and "://" not in out
        and "working_dir_files" in Path(os.path.realpath(out)).parts
        and not out.startswith("~")
    ):
        raise ParcelleError(
            f"--out {out} is inside the Ray job's working directory, which is thrown away with the job.",
            "Give an absolute path on shared storage, or an s3:// URI.",
        )
