"""Arguments that several commands share."""

import argparse
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

MODEL_HELP = "NAME, NAME@ALIAS, models:/NAME/VERSION, or a model's folder"


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    """Add a command, described by the docstring of the function that runs it."""
    parser = commands.add_parser(name, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def list_commands(heading: str, parsers: Iterable[argparse.ArgumentParser]) -> str:
    """A section of `--help`. argparse's own list of commands has no headings."""
    entries = [f"  {each.prog.split()[-1]:12}{each.description}" for each in parsers]
    return "\n".join(
        [f"{heading}:", *(textwrap.fill(each, 79, subsequent_indent=" " * 14) for each in entries)]
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        action="append",
        required=True,
        metavar="CORPUS",
        help="the scans to use: one corpus or several",
    )


def spread_corpora(words: Sequence[str]) -> list[str]:
    """Turn `--data A B` into `--data A --data B`.

    With argparse's own `nargs="+"`, --data would also swallow a MODEL or a key=value that follows it. So this
    applies only where the command's first argument comes before the options.
    """
    spread = list(words[:2])
    named_first = len(words) > 1 and not words[1].startswith("-")
    for word in words[2:]:
        if named_first and spread[-2] == "--data" and not word.startswith("-") and not is_override(word):
            spread.append("--data")
        spread.append(word)
    return spread


def is_override(word: str) -> bool:
    return re.match(r"\w[\w.]*=", word) is not None


def add_overrides(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=meaning)


def options_of(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name != "run"}
