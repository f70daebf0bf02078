"""The user's columns that the analysis reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
from pandas.api.types import is_numeric_dtype

from parcelle.analysis.profiles import LeftOut
from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.columns import find_columns
from parcelle.study.phenotypes import Phenotypes, as_numbers, plain_value
from parcelle.study.recipe import PLAIN_RECIPE

USUAL_BEHAVIOUR = ("accuracy", "reaction_time", "rt", "cognition", "iq", "fiq")
MAX_CLASSES = 50
_CLASS_ROLES = ("label", "site", "sex", "visit", "task")


@dataclass(frozen=True)
class Columns:
    task: str | None
    behaviour: tuple[str, ...]
    covariates: tuple[str, ...]
    phenotypes: tuple[str, ...]
    family: str | None

    @classmethod
    def find(
        cls,
        scans: pd.DataFrame,
        task: str | None = None,
        behaviour: Sequence[str] | None = None,
        covariates: Sequence[str] | None = None,
        phenotypes: Sequence[str] | None = None,
        family: str | None = None,
    ) -> Self:
        """A column that is named must be there. Otherwise the usual ones are taken, if there are any."""
        own = _filled(scans)

        def pick(option: str, named: Sequence[str] | None, usual: Sequence[str]) -> tuple[str, ...]:
            if named is None:
                return tuple(own[name] for name in dict.fromkeys(map(plain_value, usual)) if name in own)
            return tuple(dict.fromkeys(column_named(scans, option, name) for name in named))

        outcomes = pick("behaviour", behaviour, USUAL_BEHAVIOUR)
        usual = [name for role in ("age", "sex") for name in find_columns(own.values(), role)[:1]]
        if behaviour and (
            text := [name for name in outcomes if not is_numeric_dtype(values_of(scans[name]))]
        ):
            raise ParcelleError(f"--behaviour: {text[0]} must hold numbers, such as an accuracy or a score.")
        return cls(
            next(iter(pick("task", None if task is None else [task], ["task"])), None),
            tuple(name for name in outcomes if is_numeric_dtype(values_of(scans[name]))),
            pick("covariates", covariates, usual),
            pick("phenotypes", phenotypes, [*find_columns(own.values(), "label")[:1], *usual, *outcomes]),
            family and column_named(scans, "family", family),
        )

    def tasks(self, scans: pd.DataFrame) -> pd.Series:
        """Each scan's task, or NaN."""
        if self.task is None:
            return pd.Series(None, scans.index, dtype=object)
        return _text(scans[self.task])


def _filled(scans: pd.DataFrame) -> dict[str, str]:
    return {
        plain_value(name): name for name in scans if not name.startswith("_") and scans[name].notna().any()
    }


def column_named(scans: pd.DataFrame, option: str, name: str) -> str:
    """The scans' own spelling of a column that the user gave to `--option`."""
    own = _filled(scans)
    if plain_value(name) not in own:
        raise ParcelleError(f"--{option}: no scan has a value for {name}.", suggest(name, own.values()))
    return own[plain_value(name)]


def phenotype_of(scans: pd.DataFrame, column: str) -> pd.Series:
    """Numbers, or classes as text. Two numbers are classes, and so are the codes of a diagnosis, site or the like."""
    phenotypes = Phenotypes(scans, PLAIN_RECIPE)
    text = phenotypes.text(column, column)
    coded = any(find_columns([column], role) for role in _CLASS_ROLES)
    if coded or as_numbers(text).nunique() <= 2:
        return text
    try:
        return phenotypes.measure(column, column)
    except ParcelleError as error:  # Its cure names a recipe's key, and there is no recipe here.
        raise LeftOut(f"{error.problem} Leave those scans out with a filter.") from error


def _text(column: pd.Series) -> pd.Series:
    text = column.astype(object).map(plain_value, na_action="ignore").astype(object)
    return text.mask(text.isin(PLAIN_RECIPE.missing))


def values_of(column: pd.Series) -> pd.Series:
    """Numbers if most values are numbers, and otherwise text. Codes such as -9999 are missing."""
    text = _text(column)
    numbers = as_numbers(text)
    return numbers if numbers.count() >= text.count() / 2 else text
