"""Counts and examples in messages."""

from collections.abc import Iterable
from itertools import islice


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def examples(names: Iterable[object], most: int = 3) -> str:
    first = [str(name) for name in islice(names, most + 1)]
    return ", ".join(first[:most] + ["…"] * (len(first) > most))
