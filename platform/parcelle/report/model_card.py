"""A model described for a person: the lines of `models show`, and the card that goes with an export."""

from collections.abc import Mapping
from typing import Any

from parcelle.privacy.membership import LIMIT, Membership
from parcelle.report.text import paragraphs, render
from parcelle.study.disclosure import LEAST_PEOPLE


def description(summary: Mapping[str, Any]) -> dict[str, list[str]]:
    """Lines of plain text under their titles, from `Model.summary`."""
    tests = [Membership.from_json(test) for test in summary.get("membership", ())]
    sections = map(
        paragraphs,
        render("model.html", model=summary, tests=tests, LEAST_PEOPLE=LEAST_PEOPLE).split("<h2>")[1:],
    )
    return {title: lines for title, *lines in sections if lines}


def model_card(summary: Mapping[str, Any]) -> str:
    """Markdown for an exported model."""
    return render("model_card.md", model=summary, sections=description(summary), LIMIT=LIMIT)
