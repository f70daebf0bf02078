"""The error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class ParcelleError(Exception):
    """A problem that the user can fix. The message says what is wrong, and what to do."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped word, or else lists the choices."""
    known = sorted(choices)
    if nearest := get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(known)}." if known else "There is none to choose from."
