"""Counts, examples and users' text in messages."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import PurePath


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def examples(names: Iterable[object], most: int = 3) -> str:
    first = [str(name) for name in islice(names, most + 1)]
    return ", ".join(first[:most] + ["…"] * (len(first) > most))


def printable(value: object) -> str:
    """With a space for each character that would drive a terminal, or that XML forbids."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", str(value))


def file_name(place: str) -> str:
    """The last part of an absolute path or a URL, which a report may show. Any other name stays as it is."""
    return PurePath(place).name if place.startswith(("/", "~", "..")) or "://" in place else place


def without_paths(text: str) -> str:
    """With each absolute path or URL cut down to its last part."""
    return re.sub(r"""(?<![^\s'"=,(\[])(?:\w+://?|~)?(?<!:)/(?:[^/\n'",=]*[^/\s'",=]/)+""", "", text)
