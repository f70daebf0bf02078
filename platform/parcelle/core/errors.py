"""The error that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ParcelleError(Exception):
    """A problem that the user can fix.

    Attributes:
        problem: What is wrong, in whole sentences.
        cure: What to do about it. It is empty where the problem says enough.
    """

    def __init__(self, problem: str, cure: str = "") -> None:
        super().__init__(problem, cure)
        self.problem, self.cure = problem, cure

    def __str__(self) -> str:
        gap = "\n" if "\n" in self.problem else " "  # After a list, the cure gets a line of its own.
        return f"{self.problem}{gap}{self.cure}" if self.cure else self.problem


@contextmanager
def concerning(subject: object) -> Iterator[None]:
    """Put `subject`, such as the file that is being read, before the problem of any error that is raised inside."""
    try:
        yield
    except ParcelleError as error:
        raise ParcelleError(f"{subject}: {error.problem}", error.cure) from error


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped word, or else lists the choices."""
    known = sorted(choices)
    if nearest := get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(known)}." if known else "There is none to choose from."
