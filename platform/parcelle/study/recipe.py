"""A fine-tuning recipe: what to predict, and how to test it."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from parcelle.core.config import OpenShare, Section, load_settings, overridden, validate, with_keys
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection_config import SelectionConfig
from parcelle.models.config import PretrainConfig, TrainConfig

Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]
"""YAML reads a code such as 1 as a number."""
Column = Text | tuple[Text, ...]
"""One name, which the scans must have, or a list of which the first that they have is used."""
Coding = dict[Text, dict[Text, Text | None]]
"""By column, what each code means."""


class LabelConfig(Section):
    name: Text | None = None
    """What the label is, such as `autism`. Heads for labels with different names are never taken for one another.
    Changing `label.column` or `label.classes` on the command line clears it."""
    column: Column
    """The label's column. Given a list, each cohort uses the first that it has."""
    also: tuple[Text, ...] = ()
    """Columns of further diagnoses, with `*` as a wildcard. The positive class counts in any of them. Another class
    counts only if they hold nothing else."""
    task: Literal["classification", "regression"] = "classification"
    """Whether the label is a class or a number."""
    measured_in: Text = ""
    """The unit of a number, such as `points`, for the report. An age needs none."""
    classes: tuple[Text, ...] | None = None
    """The classes. Unset, every value is one."""
    positive: Text | None = None
    """The positive class. Required if there are two."""
    others: Literal["refuse", "leave_out"] = "refuse"
    """What to do with a label that is not among the classes."""


class ColumnsConfig(Section):
    """In a list, each of these names stands for all the usual names of its kind."""

    site: Column = ("site",)
    """The column of sites. `[]` ignores it, here and for the other columns."""
    scanner: Column = ("scanner",)
    """The columns of scanners, hospitals and the like. All that are found are confounds, as are further sites."""
    age: Column = ("age",)
    """The column of ages."""
    sex: Column = ("sex",)
    """The column of sexes."""
    motion: Column = ("motion",)
    """The column of head motion."""
    family: Column = ("family",)
    """The column of families. Relatives share a fold."""
    visit: Column = ("visit",)
    """The column of visits, for `unit: visit`."""


class FoldsConfig(Section):
    protocol: Literal["stratified", "site"] = "stratified"
    """`stratified` balances the label across folds. `site` leaves out one site at a time."""
    count: Annotated[int, Field(ge=2, le=100)] = 5
    """The number of stratified folds."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 3
    """How many times they are drawn."""
    column: Text | None = None
    """A column that holds your own folds."""

    @property
    def random(self) -> bool:
        """Whether the folds are dealt, and not set by sites or by the user."""
        return not self.column and self.protocol != "site"

    @model_validator(mode="after")
    def _one_protocol(self) -> Self:
        if self.column and self.protocol == "site":
            raise ValueError("folds.column and folds.protocol=site each set the folds. Give one of them.")
        return self


class ConfoundsConfig(Section):
    extra: tuple[Text, ...] = ()
    """Further columns to treat as confounds."""
    regress: bool = False
    """Regress the confounds out of the features, in each training fold. Only for `mode=probe`."""


class TuningConfig(Section):
    epochs: PositiveInt = 20
    """The most epochs. The `train` keys apply to modes `full` and `scratch`."""
    batch_size: PositiveInt = 16
    """Scans in a step."""
    learning_rate: PositiveFloat | None = None
    """AdamW's peak learning rate. By default it is 0.001, and 0.0001 for BrainNetTF."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """AdamW's weight decay."""
    patience: PositiveInt | None = 10  # From random weights, the loss can stand still for five epochs.
    """Epochs without a better calibrated validation loss before stopping. `null` keeps the last epoch."""
    validation: OpenShare = 0.2
    """The share of training people who are set aside to choose the epoch."""
    refit: bool = True
    """Then train again on all the training people, up to that epoch. False is up to twice as fast."""

    def loop(self, config: PretrainConfig) -> TrainConfig:
        """For a model of that `config`."""
        rate = self.learning_rate or config.tuning_rate
        return TrainConfig(
            learning_rate=rate, **self.model_dump(include={"epochs", "batch_size", "weight_decay"})
        )


class AdaptationConfig(Section):
    steps: PositiveInt = 40
    """Training steps for an atlas that needs new layers."""
    batch_size: Annotated[int, Field(ge=2)] = 16
    """Scans in each of those steps."""
    learning_rate: PositiveFloat = 1e-3
    """Their learning rate."""


class ReportConfig(Section):
    permutations: Annotated[int, Field(ge=0, le=10_000)] = 2_000
    """The shuffles of the labels in the test of chance. Fewer than 2,000 count as 2,000."""
    label_counts: Annotated[tuple[Annotated[int, Field(ge=4)], ...], Field(max_length=20)] = ()
    """Also score with only this many labelled people, such as `[25, 50, 100]`."""
    region_names: dict[str, str] = Field(default_factory=dict)
    """A label file for each atlas, as in `{ho: ho_labels.csv}`."""


class Recipe(Section):
    description: str = ""
    """The report's title."""
    label: LabelConfig
    coding: Coding = Field(default_factory=dict)
    """What each column's codes mean, as in `{dx: {0: control, 1: patient, 9: null}}`."""
    coding_beside: dict[Text, Coding] = Field(default_factory=dict)
    """A `coding` only for cohorts that have a given column, as in `{DX_GROUP: {SEX: {1: M}}}`. `coding` wins."""
    missing: tuple[Text, ...] = (
        "",
        "n/a",
        "na",
        "nan",
        "-999",
        "-9999",
        "Do not know",
        "Prefer not to answer",
    )
    """The values that mean no answer."""
    columns: ColumnsConfig = ColumnsConfig()
    unit: Literal["person", "visit", "scan"] = "person"
    """What gets one label and one score. `scan` is a recording on all its atlases. Folds and intervals always go by
    person."""
    mode: Literal["probe", "full", "scratch"] = "probe"
    """`probe` freezes the encoder, `full` trains it on the labels, and `scratch` starts from random weights."""
    linear_start: bool = True
    """Start from tangent ridge, and mix the network in if it helps. `false` uses the network alone."""
    prior: bool = True
    """Use the heads that the model brings from other cohorts."""
    architecture: str = "transformer"
    """The pretraining config for `mode=scratch`, if no model is given."""
    embeddings: dict[Text, str] = Field(default_factory=dict)
    """Other models' embeddings to score on the same folds, as in `{BrainLM: brainlm.parquet}`."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Sets the folds, the shuffles and the order of training."""
    data: SelectionConfig = SelectionConfig()
    folds: FoldsConfig = FoldsConfig()
    confounds: ConfoundsConfig = ConfoundsConfig()
    train: TuningConfig = TuningConfig()
    adaptation: AdaptationConfig = AdaptationConfig()
    report: ReportConfig = ReportConfig()

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.confounds.regress and self.mode != "probe":
            raise ValueError(
                f"confounds.regress takes confounds out of fixed features, and mode={self.mode} changes the "
                "features as it trains. Use mode=probe."
            )
        return self

    def portable(self) -> dict[str, Any]:
        """How labels and phenotypes are read, without what belongs to one cohort. A model stores this."""
        return self.model_dump(mode="json", exclude={"data", "embeddings", "folds", "report"})


PLAIN_RECIPE = Recipe(label=LabelConfig(column=()))
"""Reads columns as a recipe with no settings of its own would."""
_READING_KEYS = (
    "data",
    "columns",
    "coding",
    "coding_beside",
    "missing",
    "unit",
    "label.column",
    "label.also",
    "label.others",
    "report.region_names",
)


def with_reading_keys(values: dict[str, Any], overrides: Sequence[str]) -> Recipe:
    """A recipe's values, with overrides that only say how another cohort is chosen and read."""
    for key in (override.partition("=")[0] for override in overrides):
        if not any(key == each or key.startswith(f"{each}.") for each in _READING_KEYS):
            raise ParcelleError(
                f"{key} cannot be set for a frozen model.", f"These can: {', '.join(_READING_KEYS)}."
            )
    return validate(Recipe, overridden(values, overrides))


def load_recipe(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> Recipe:
    """From a YAML file, a shipped name, or a dict, whose keys may be nested or dotted."""
    keys = {override.partition("=")[0] for override in overrides}
    if keys & {"label.column", "label.classes"}:  # The recipe may now be about another label.
        overrides = ["label.name=null", *overrides]
    if isinstance(source, Mapping):
        return validate(Recipe, overridden(with_keys({}, copy.deepcopy(source)), overrides))
    if not isinstance(source, str | os.PathLike):
        raise ParcelleError(
            f"The recipe is a {type(source).__name__}.",
            "Give a YAML file, a shipped name such as abide, or a dict.",
        )
    return load_settings(Recipe, "finetune", source, overrides)
