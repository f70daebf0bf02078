"""The `data.where` filter. It is parsed and interpreted here, and never run as code."""

import ast
import operator
from collections.abc import Callable
from functools import reduce
from itertools import repeat
from typing import Any

import pandas as pd

from parcelle.core.errors import ParcelleError, suggest

MAX_LENGTH = 100_000
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda column, values: column.isin(values),
    ast.NotIn: lambda column, values: ~column.isin(values),
}
_GRAMMAR = "Compare columns with values, as in: motion < 0.3 and site in ['NYU', 'USM']."


def matches(scans: pd.DataFrame, where: str, key: str = "data.where") -> pd.Series:
    """Which scans pass the filter. As in SQL, no comparison with a missing value passes, even under `not`.

    Errors name the `key` or option that the filter came from.
    """
    if len(where) > MAX_LENGTH:
        raise ParcelleError(f"{key} is longer than {MAX_LENGTH:,} characters.", "Filter on a column instead.")
    try:
        return _condition(ast.parse(where.strip(), mode="eval").body, scans, key).fillna(False).astype(bool)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise ParcelleError(f"{key} cannot be read: {where[:200]!r}.", _GRAMMAR) from error


def _condition(node: ast.expr, scans: pd.DataFrame, key: str) -> pd.Series:
    match node:
        case ast.BoolOp(op=join, values=parts):
            combine = operator.and_ if isinstance(join, ast.And) else operator.or_
            return reduce(combine, (_condition(part, scans, key) for part in parts))
        case ast.UnaryOp(op=ast.Not(), operand=part):
            return ~_condition(part, scans, key)
        case ast.Compare(left=first, ops=relations, comparators=rest):
            terms = [_term(part, scans, key) for part in (first, *rest)]
            return reduce(operator.and_, map(_compare, relations, terms, terms[1:], repeat(key)))
    raise ValueError("not a condition")


def _term(node: ast.expr, scans: pd.DataFrame, key: str) -> Any:
    if not isinstance(node, ast.Name):
        return ast.literal_eval(node)
    columns = {column.lower(): column for column in scans if not column.startswith("_")}
    if node.id.lower() not in columns:
        raise ParcelleError(
            f"{key} names a column {node.id} that the scans lack.",
            f"{suggest(node.id, columns.values())} Text goes in quotes: '{node.id}'.",
        )
    return scans[node.id if node.id in scans else columns[node.id.lower()]]


def _compare(relation: ast.cmpop, left: Any, right: Any, key: str) -> pd.Series:
    columns = [term for term in (left, right) if isinstance(term, pd.Series)]
    listed = isinstance(relation, ast.In | ast.NotIn)
    if not columns or type(relation) not in _COMPARISONS or listed != isinstance(right, list | tuple | set):
        raise ValueError("not a comparison of a column")
    if len(columns) == 1:
        _check_kinds(columns[0], right if listed else [right if columns[0] is left else left], key)
    known = reduce(operator.and_, (column.notna() for column in columns))
    left, right = (term[known] if isinstance(term, pd.Series) else term for term in (left, right))
    return _COMPARISONS[type(relation)](left, right).astype("boolean").reindex(known.index)


def _check_kinds(column: pd.Series, values: Any, key: str) -> None:
    """`subject != 50003` would otherwise pass every scan, since IDs are text."""
    numeric = pd.api.types.is_numeric_dtype(column)
    for value in values:
        if not isinstance(value, int | float if numeric else str):
            kind, cure = ("numbers", "without quotes") if numeric else ("text", "in quotes")
            raise ParcelleError(
                f"{key} compares {column.name}, which holds {kind}, with {value!r}.",
                f"Write the value {cure}.",
            )
