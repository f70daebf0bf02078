"""Fill the templates, as HTML or as plain text, and write numbers in one style."""

import html
import math
import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from parcelle import __version__
from parcelle.core.wording import counted, examples, printable

MISSING = "–"
_BLOCK_END = re.compile(r"</(?:p|li|h2)>")


def render(template: str, **facts: Any) -> str:
    """A template from `templates/`, filled in. In an .html one, every value is escaped and lines may wrap anywhere."""
    text = _TEMPLATES.get_template(template).render(facts)
    return re.sub(r" *\n\s*", " ", text).strip() if template.endswith(".html") else text


def sentences(template: str, macro: str, **facts: Any) -> list[str]:
    """The paragraphs of a template's macro as plain text, so that a terminal says what the page says."""
    return paragraphs(getattr(_TEMPLATES.get_template(template).make_module(facts), macro)())


def paragraphs(markup: str) -> list[str]:
    """Each paragraph, list item and heading of some HTML, as one line of plain text."""
    return [text for block in _BLOCK_END.split(markup) if (text := Markup(block).striptags())]


def number(value: float, sign: str = "") -> str:
    """Three decimals, with a real minus sign. A `sign` of "+" marks positive numbers too."""
    return f"{value:{sign}z.3f}".replace("-", "−") if math.isfinite(value) else MISSING


def interval(value: float, low: float, high: float, sign: str = "", label: str = "") -> str:
    """As in "0.712 (0.650 to 0.774)". A `label` such as "95% interval " opens the brackets."""
    if not math.isfinite(value):
        return MISSING
    return f"{number(value, sign)} ({label}{number(low, sign)} to {number(high, sign)})"


def stacked(value: float, low: float, high: float) -> str:
    """An interval on two lines, for a table of many."""
    return interval(value, low, high).replace(" (", "\n(").replace(" to ", ",\N{NO-BREAK SPACE}")


def difference(comparison: Any, label: str = "95% interval ") -> str:
    """The `difference` of a comparison, with its `low` and `high`."""
    return interval(comparison.difference, comparison.low, comparison.high, "+", label)


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else number(p)


def short(text: str, length: int = 34) -> str:
    """A label with its middle cut out, to leave room for the plot. The tables have the whole of it."""
    return text if len(text) <= length else f"{text[: length // 2 - 1]}…{text[-length // 2 :]}"


def _markdown(text: str) -> str:
    """Names come from users' files, so they must not become markup or links."""
    escaped = html.escape(text, quote=False)
    return re.sub(r"[\\`*\[\]#|~$]|\b_|_\b|:(?=//)|(?<=www)\.", r"\\\g<0>", escaped)


def _without_controls(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = Environment(
    loader=PackageLoader("parcelle.report"),
    autoescape=lambda name: not str(name).endswith(".md"),
    finalize=_without_controls,
    undefined=StrictUndefined,
    extensions=["jinja2.ext.do"],
    keep_trailing_newline=True,
    auto_reload=False,
    optimized=False,  # Folding constants takes longer than it saves, since a template is used once.
)
_TEMPLATES.globals |= {"version": __version__, "interval": interval}
_TEMPLATES.tests["finite"] = math.isfinite
_TEMPLATES.filters |= {
    "number": number,
    "p_value": p_value,
    "difference": difference,
    "count": "{:,}".format,
    "percent": "{:.0%}".format,
    "counted": counted,
    "people": lambda count: counted(count, "person", "people"),
    "examples": examples,
    "relation": lambda outcome: f"{outcome} {'from' if outcome == 'not distinguishable' else 'than'}",
    "paragraphs": paragraphs,
    "markdown": _markdown,
}
