"""Read each scan's label as a recipe declares it."""

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError, suggest
from parcelle.study.disclosure import without_rare
from parcelle.study.phenotypes import Phenotypes, as_numbers, plain_value
from parcelle.study.recipe import LabelConfig
from parcelle.study.target import Target

MAX_CLASSES = 100
KEY = "label.column"


def read_labels(phenotypes: Phenotypes, label: LabelConfig) -> tuple[Target, pd.Series, pd.Series]:
    """The target, each scan's label (NaN if it has none), and the reason for each that has none."""
    text = phenotypes.text(KEY, label.column, required=True)
    if text.isna().all():
        names = label.column if isinstance(label.column, str) else " or ".join(label.column)
        raise ParcelleError(f"{KEY}: no scan has a value in {names}.", "See `parcelle inspect`.")
    name = phenotypes.used[KEY][0]
    if label.also:
        text = _choose_diagnosis(pd.concat([text, phenotypes.further(KEY, label.also)], axis=1), label)
    if label.task == "regression" or label.classes is None:
        phenotypes.refuse_non_answers(KEY, as_numbers(text))
    if label.task == "regression":
        target, labels, declared = Target(name, identity=label.name), as_numbers(text), set()
    else:
        target = Target(name, _classes(text, label, name), label.name)
        places = {plain_value(each): place for place, each in enumerate(target.classes)}
        labels = text.map(lambda value: places.get(plain_value(value), np.nan), na_action="ignore").astype(
            float
        )
        declared = phenotypes.meanings(KEY)
    others = text[labels.isna()].dropna()
    unknown = [value for value in others.unique() if plain_value(value) not in declared]
    if unknown and label.others == "refuse":
        expected = (
            f"the classes are {', '.join(target.classes)}" if target.classes else "numbers are expected"
        )
        raise ParcelleError(
            f"Column {name} has labels that the recipe does not know ({', '.join(unknown[:8])}); {expected}.",
            "Say what they mean under `coding`, list codes for no answer under `missing`, change "
            "label.classes, or leave those scans out with label.others=leave_out.",
        )
    # Reasons are published, so a diagnosis that only a few people have is not named.
    named = without_rare(others, phenotypes.people[others.index])
    reasons = f"{name} is " + named.reindex(text.index[labels.isna()]).fillna("missing")
    return target, labels, reasons


def _choose_diagnosis(diagnoses: pd.DataFrame, label: LabelConfig) -> pd.Series:
    """One label for each row of several diagnoses.

    The positive class comes first, and then any diagnosis that is no class. So a control is someone who has no other.
    """
    ranks = {plain_value(each): 2 for each in label.classes or ()} | {plain_value(label.positive): 0}

    def choose(row: pd.Series) -> object:
        return min(row.dropna(), key=lambda value: ranks.get(plain_value(value), 1), default=np.nan)

    return diagnoses.apply(choose, axis=1).astype(object)


def _classes(text: pd.Series, label: LabelConfig, name: str) -> tuple[str, ...]:
    classes = {plain_value(each): each for each in label.classes or sorted(text.dropna().unique())}
    if len(classes) > MAX_CLASSES:
        raise ParcelleError(
            f"Column {name} has {len(classes)} classes, and the limit is {MAX_CLASSES}.",
            "If it holds a measurement, use label.task=regression.",
        )
    if len(classes) < 2:
        raise ParcelleError(
            f"There is one class only in {name}: {', '.join(classes.values())}.", "Two are needed."
        )
    if len(classes) > 2:
        return tuple(classes.values())
    if label.positive is None:
        raise ParcelleError(
            "The recipe does not say which class is positive.",
            f"Add label.positive={' or '.join(classes.values())}.",
        )
    if plain_value(label.positive) not in classes:
        raise ParcelleError(
            f"label.positive: {label.positive} is not a class.", suggest(label.positive, classes.values())
        )
    positive = classes.pop(plain_value(label.positive))
    return (*classes.values(), positive)
