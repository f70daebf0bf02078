"""A suite: a list of corpora and recipes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from parcelle.core.config import Section, has_key, overridden, read_settings, set_key, validate
from parcelle.core.errors import ParcelleError, concerning, suggest
from parcelle.core.storage import Location
from parcelle.study.recipe import Recipe, Text

_CORPUS_KEYS = ("data", "corpus", "corpora")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _between(counts: Any) -> Any:
    """No labels and all labels are always scored."""
    return [count for count in _listed(counts) if count not in (0, "all")]


Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]
Changes = dict[str, Any] | list[str]
"""A recipe's keys, as `key: value` or as `key=value`."""


class SynthConfig(Section):
    """The arguments of `parcelle synth`, which has the defaults of those that are left out."""

    scans: int
    regions: int | None = None
    atlases: Texts | None = None
    sites: int | None = None
    volumes: int | None = None
    effect: float | None = None
    seed: int | None = None


class TaskConfig(Section):
    recipe: Text
    name: Text | None = None
    corpus: Texts = ()
    synth: SynthConfig | None = None
    overrides: Changes = Field(default_factory=dict)


class SuiteConfig(Section):
    description: str = ""
    """The report's subtitle."""
    tasks: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=100)]
    """The list of tasks."""
    overrides: Changes = Field(default_factory=dict)
    """Recipe keys to change in every task."""
    label_counts: Annotated[
        tuple[Annotated[int, Field(ge=4)], ...], Field(max_length=20), BeforeValidator(_between)
    ] = (20, 50, 100)
    """Numbers of labelled people to score with, besides none and all. A recipe's `report.label_counts` wins. A
    count above a task's smallest training fold is skipped."""
    draws: Annotated[int, Field(ge=1, le=1_000)] | None = None
    """The fewest draws of labelled people for each count, spread over the folds. Unset, it is 50, or one a fold
    with `mode=full`."""
    only: Texts = ()
    """The names of the tasks to run, with `*` as a wildcard. Empty runs all."""
    storage: str | None = None
    """Finished tasks and synthetic corpora are kept in `cache/benchmarks/` here. Unset, it is `PARCELLE_HOME`."""


@dataclass(frozen=True)
class Task:
    name: str
    recipe: Recipe
    data: tuple[Location, ...] | SynthConfig


def load_suite(
    source: str | os.PathLike[str], root: str | os.PathLike[str] | None, overrides: Sequence[str]
) -> tuple[SuiteConfig, list[Task]]:
    """Corpora are found from `root`, or else from the suite's file. Overrides are the suite's or every recipe's."""
    own = [each for each in overrides if each.partition("=")[0] in SuiteConfig.model_fields]
    suite = validate(SuiteConfig, overridden(read_settings("suites", os.fspath(source), "tasks"), own))
    folder = Path(source).resolve().parent if Path(source).is_file() else Path.cwd()
    tasks: dict[str, Task] = {}
    for number, entry in enumerate(suite.tasks, 1):
        with concerning(f"Task {number} of {source}"):
            config, changes = _split(entry)
            name = config.name or _name(config)
            if name in tasks and config.name:
                raise ParcelleError(f"Another task is named {name}.", "Give each a name of its own.")
            name = f"{name}-{number}" if name in tasks else name
            values = _recipe(config.recipe, folder, [suite.overrides, changes, config.overrides])
            if not validate(Recipe, values).report.label_counts:
                set_key(values, "report.label_counts", suite.label_counts)
            recipe = validate(Recipe, overridden(values, [each for each in overrides if each not in own]))
        corpora = tuple(_place(each, Location.of(folder if root is None else root)) for each in config.corpus)
        tasks[name] = Task(name, recipe, config.synth or corpora)
    for pattern in suite.only:
        if not any(_matches(name, pattern) for name in tasks):
            raise ParcelleError(f"only: no task is named {pattern}.", suggest(pattern, tasks))
    return suite, [
        task for task in tasks.values() if any(_matches(task.name, each) for each in suite.only or ["*"])
    ]


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _split(entry: dict[str, Any]) -> tuple[TaskConfig, dict[str, Any]]:
    """A task's own keys, and those of its recipe. `data` is the recipe's if it holds keys."""
    places = [key for key in _CORPUS_KEYS if key in entry and not isinstance(entry[key], dict)]
    rest = {key: value for key, value in entry.items() if key not in places}
    changes = {
        key: value for key, value in rest.items() if key in Recipe.model_fields or has_key(Recipe, key)
    }
    own = {key: value for key, value in rest.items() if key not in changes}
    config = validate(TaskConfig, own | {"corpus": entry[places[0]] if places else ()})
    if len(places) > 1 or bool(config.corpus) == bool(config.synth):
        raise ParcelleError("Give one of `corpus: PATH` and `synth: {scans: N}`.")
    return config, changes


def _name(config: TaskConfig) -> str:
    corpora = "+".join(Path(each).name for each in config.corpus)
    return f"{corpora or 'synthetic'}-{Path(config.recipe).stem}"


def _recipe(source: str, folder: Path, layers: Sequence[Changes]) -> dict[str, Any]:
    values = read_settings("finetune", _beside(source, folder))
    for changes in layers:
        if isinstance(changes, list):
            overridden(values, changes)
            continue
        for key, value in changes.items():
            before = values.get(key)
            merged = (
                (before if isinstance(before, dict) else {}) | value if isinstance(value, dict) else value
            )
            set_key(values, key, merged)
    tables = validate(Recipe, values).embeddings
    return values | {"embeddings": {name: _beside(file, folder) for name, file in tables.items()}}


def _beside(file: str, folder: Path) -> str:
    return str(folder / file) if (folder / file).is_file() else file


def _place(path: str, root: Location) -> Location:
    return Location.of(path if "://" in path or path.startswith(("/", "~")) else (root / path).uri)
