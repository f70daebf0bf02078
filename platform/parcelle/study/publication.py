"""Settings as a report may quote them: with no value that names a person, and no path of this machine."""

import ast
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from parcelle.core.config import flatten
from parcelle.core.wording import file_name
from parcelle.study.disclosure import identifies
from parcelle.study.study import Study


def public_recipe(study: Study) -> dict[str, Any]:
    """The study's recipe, as JSON."""
    recipe, scans = study.recipe.model_dump(mode="json"), study.scans.scans
    if where := recipe["data"]["where"]:
        recipe["data"]["where"] = public_filter(where, scans)
    for coding in (recipe["coding"], *recipe["coding_beside"].values()):
        # A few codes of a rare diagnosis are no IDs, but a coding of the IDs themselves is a list of labels.
        coding |= {name: {} for name in coding if _is_id(name, scans)}
    for files in (recipe["embeddings"], recipe["report"]["region_names"]):
        files |= {name: file_name(file) for name, file in files.items()}
    return recipe | {"architecture": file_name(recipe["architecture"])}


def public_filter(where: str, scans: pd.DataFrame) -> str:
    """A valid filter, with `...` for the values that pick out a few of the people, as in `subject not in ...`."""
    tree = ast.parse(where.strip(), mode="eval")
    for comparison in (node for node in ast.walk(tree) if isinstance(node, ast.Compare)):
        terms = [comparison.left, *comparison.comparators]
        names = [term.id for term in terms if isinstance(term, ast.Name)]
        is_range = not any(
            isinstance(each, ast.Eq | ast.NotEq | ast.In | ast.NotIn) for each in comparison.ops
        )
        if any(_picks_people(name, scans, is_range) for name in names):
            hidden: list[ast.expr] = [
                term if isinstance(term, ast.Name) else ast.Constant(...) for term in terms
            ]
            comparison.left, *comparison.comparators = hidden
    return ast.unparse(tree)


def names_people(settings: Mapping[str, Any], scans: pd.DataFrame) -> bool:
    """Whether any filter among some settings picks out a few of the people."""
    filters = [str(value) for key, value in flatten(settings).items() if key.endswith("where") and value]
    with suppress(SyntaxError):  # It is refused, with its cause, where it is applied.
        return any(public_filter(each, scans) != ast.unparse(ast.parse(each.strip())) for each in filters)
    return False


def without_ids(text: str, ids: Collection[str]) -> str:
    """The text with `...` for each of the IDs that stands in it as a word, or as part of a scan's name."""
    quoted = sorted((each for each in ids if each in text), key=len, reverse=True)
    return (
        re.sub(rf"(?<![^\W_])({'|'.join(map(re.escape, quoted))})(?![^\W_])", "...", text) if quoted else text
    )


def _picks_people(name: str, scans: pd.DataFrame, is_range: bool) -> bool:
    """A limit on a measurement, such as `motion < 0.3`, names nobody. A column that the scans lack may."""
    values = _column(name, scans)
    if values is None:
        return True
    return not (is_range and pd.api.types.is_numeric_dtype(values)) and identifies(values, scans["person"])


def _is_id(name: str, scans: pd.DataFrame) -> bool:
    values = _column(name, scans)
    return values is not None and values.notna().any() and identifies(values, scans["person"])


def _column(name: str, scans: pd.DataFrame) -> pd.Series | None:
    return next(
        (scans[each] for each in (name, *scans) if each in scans and each.lower() == name.lower()), None
    )
