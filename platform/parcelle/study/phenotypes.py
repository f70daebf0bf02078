"""Find a recipe's columns among the user's, and read their values."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus import columns
from parcelle.corpus.columns import converted, spelled
from parcelle.people.families import find_families, may_name_families
from parcelle.study.recipe import Column, ColumnsConfig, Recipe

Codes = dict[str, str | None]

_NEGATIVE_CODES = {-1, -2, -3, -4, -7, -8, -9, -10, -77, -88, -99, -121, -818}
_LARGE_CODES = {555, 777, 888, 999, 9999}
_BIOBANK_FIELD = re.compile(r"\d+-\d\.\d+|p\d+(?:_i\d)?(?:_a\d+)?|[fx]\.?\d+\.\d\.\d+", re.IGNORECASE)


def plain_value(value: Any) -> str:
    """The form in which codes and classes are compared."""
    return spelled(value).casefold()


class Phenotypes:
    """The columns of a selection's `scans`, as a recipe reads them."""

    def __init__(self, scans: pd.DataFrame, recipe: Recipe) -> None:
        self._scans = scans
        self._own = [name for name in scans if not name.startswith("_")]
        self._cohort = scans.groupby([name for name in ("_source", "cohort") if name in scans]).ngroup()
        self._missing = {plain_value(value) for value in recipe.missing}
        self._coding = _by_column(recipe.coding)
        self._coding_beside = {name: _by_column(coding) for name, coding in recipe.coding_beside.items()}
        self.used: dict[str, list[str]] = {}
        """For each recipe key that was read, the user's columns that it matched."""

    @property
    def people(self) -> pd.Series:
        """Each scan's person."""
        return self._scans["person"]

    def text(self, key: str, column: Column, required: bool = False) -> pd.Series:
        """Each scan's value in the `column` that the recipe's `key` names, decoded, or NaN.

        Spellings that differ only in case become one.
        """
        names = (column,) if isinstance(column, str) else column
        matches: dict[str, str | None] = dict.fromkeys(self._named(names))
        # In a list, `age` also stands for any other name of an age, and so on.
        for role in () if isinstance(column, str) else map(columns.plain, names):
            for name in columns.find_columns(self._own, role) if role in ColumnsConfig.model_fields else ():
                matches.setdefault(name, role)
        if not matches and (required or isinstance(column, str)):
            raise ParcelleError(
                f"{key}: the scans have no column {' or '.join(names)}.",
                f"{suggest(''.join(names[:1]), self._own)} Name yours with {key}=NAME.",
            )
        values = pd.Series(np.nan, self._scans.index, dtype=object)
        self.used[key] = []
        for name, found_as in matches.items():
            # Cohorts may name one thing differently, but within a cohort two columns are never mixed.
            decoded = self._decoded(name, self._words_of(found_as))[~self._anywhere(values)].dropna()
            if found_as == "age" and columns.in_months(name):
                months = as_numbers(decoded)
                decoded = decoded.mask(months > 0, (months / 12).map(spelled))
            if len(decoded):
                values[decoded.index] = decoded
                self.used[key].append(name)
        first = {plain_value(value): value for value in sorted(values.dropna().unique(), reverse=True)}
        return converted(values, lambda value: first[plain_value(value)])

    def further(self, key: str, patterns: Iterable[str]) -> pd.DataFrame:
        """The other columns whose names fit `patterns`, decoded. One without a coding takes that of `key`."""
        names = [
            name
            for name in self._own
            if name not in self.used[key]
            and any(fnmatchcase(name.casefold(), each.casefold()) for each in patterns)
        ]
        codes = {code: meaning for name in self.used[key] for code, meaning in self._codes(name).items()}
        self.used[key] += names
        return pd.DataFrame(
            {name: self._decoded(name, {} if self._codes(name) else codes) for name in names},
            self._scans.index,
        )

    def every(self, key: str, column: Column, also: Iterable[str] = ()) -> pd.DataFrame:
        """As `text`, but with all the columns that fit, and those in `also`, each under its own name."""
        names = [column] if isinstance(column, str) else self._named(column)
        if not isinstance(column, str):
            roles = [role for role in map(columns.plain, column) if role in ColumnsConfig.model_fields]
            names += [name for role in roles for name in columns.find_columns(self._own, role)]
        found = {name: self.text(key, name) for name in dict.fromkeys([*names, *self._named(also)])}
        self.used[key] = [name for name, values in found.items() if values.notna().any()]
        return pd.DataFrame(found, self._scans.index)[self.used[key]]

    def measure(self, key: str, column: Column) -> pd.Series:
        """Numbers where most values are numbers, and otherwise text, as with age bands."""
        text = self.text(key, column)
        numbers = as_numbers(text)
        if numbers.count() <= text.count() / 2:
            return text
        self.refuse_non_answers(key, numbers)
        return numbers

    def families(self, key: str, column: Column) -> dict[str, pd.Series]:
        """The family that each column of relatives gives a scan. In a list, `family` stands for all such columns."""
        if isinstance(column, str) or "family" not in map(columns.plain, column):
            return {key: self.text(key, column).dropna()}

        def read(name: str) -> pd.Series:
            return self._decoded(name, {}).dropna().map(plain_value)

        named = {name: read(name) for name in self._named(column) if not may_name_families(name)}
        found = {name: each for name, each in (named | find_families(self._scans, read)).items() if len(each)}
        self.used[key] = list(found)
        return found

    def meanings(self, key: str) -> set[str]:
        """Every value that the recipe's coding can give to the columns of `key`, in the form of `plain_value`."""
        codings = map(self._codes, self.used[key])
        return {
            plain_value(meaning) for codes in codings for meaning in codes.values() if meaning is not None
        }

    def refuse_non_answers(self, key: str, numbers: pd.Series) -> None:
        """Refuse numbers that stand apart from the scale, such as -1, -3 or 999. Studies use them for "do not know"."""
        declared = self.meanings(key)
        values = {value for value in numbers.dropna().unique() if plain_value(value) not in declared}
        negative, large = {value for value in values if value < 0}, values & _LARGE_CODES
        if not (scale := values - negative - large):
            return
        goes_below_zero = negative == set(range(-len(negative), 0)) and min(scale) <= 1
        never_negative = any(
            _BIOBANK_FIELD.fullmatch(name) or re.search(r"(?<![a-z])age(?![a-z])", name.casefold())
            for name in self.used[key]
        )
        low = negative if negative <= _NEGATIVE_CODES and (never_negative or not goes_below_zero) else set()
        if codes := sorted(low | {value for value in large if value > 3 * max(scale)}):
            name, listed = self.used[key][0], ",".join(map(spelled, codes))
            raise ParcelleError(
                f"Column {name} runs from {min(scale):g} to {max(scale):g}, but also has {listed}, which "
                "studies use for a missing answer.",
                f"Leave these out with missing=[{listed}]. If they are real values, code each as itself: "
                f"coding: {{{name}: {{{spelled(codes[0])}: {spelled(codes[0])}}}}}.",
            )

    def _named(self, names: Iterable[str]) -> list[str]:
        return [each for name in names for each in self._own if columns.plain(each) == columns.plain(name)]

    def _anywhere(self, values: pd.Series) -> pd.Series:
        """For each scan, whether any scan of its cohort has a value."""
        return values.notna().groupby(self._cohort).transform("any")

    def _codes(self, name: str) -> Codes:
        return self._coding.get(columns.plain(name), {})

    def _words_of(self, role: str | None) -> Codes:
        """The role's codes that are words: `female` means the same in any column of sexes, but 1 does not."""
        return {code: meaning for code, meaning in self._codes(role or "").items() if not code[-1:].isdigit()}

    def _decoded(self, name: str, otherwise: Codes) -> pd.Series:
        def decoded(codes: Codes) -> pd.Series:
            def decode(value: Any) -> str | None:
                return codes.get(
                    plain_value(value), None if plain_value(value) in self._missing else spelled(value)
                )

            return converted(self._scans[name], decode)

        values = decoded(otherwise | self._codes(name))
        for mark, coding in self._coding_beside.items():
            if codes := coding.get(columns.plain(name)):
                for column in self._named([mark]):
                    theirs = decoded(otherwise | codes | self._codes(name))
                    values = values.mask(self._anywhere(self._scans[column]), theirs)
        return values


def _by_column(coding: Mapping[str, Mapping[str, str | None]]) -> dict[str, Codes]:
    """Codes by the plain name of their column. Those under `SEX` add to those under `sex`."""
    merged: dict[str, Codes] = {}
    for column, codes in coding.items():
        merged.setdefault(columns.plain(column), {}).update(
            {plain_value(code): codes[code] for code in codes}
        )
    return merged


def as_numbers(text: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers))
