"""Build settings from defaults, then a YAML file, then key=value overrides."""

import copy
import os
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from parcelle.core.errors import ParcelleError, concerning, suggest
from parcelle.core.text import read_text

Share = Annotated[float, Field(ge=0, lt=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]
Unread = dict[str, tuple[str, ...]]
"""Keys that make no difference, each with the keys whose values are the reason."""

_MOST_LEVELS = 20
_MOST_REPEATED = 200_000
"""The characters that a YAML file's aliases may add to it."""


class Section(BaseModel):
    """The base of all settings: frozen, and with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def unread(self) -> Unread:
        """This section's keys that have no effect, given its other settings."""
        return {}


Settings = TypeVar("Settings", bound=Section)


def shipped(kind: str) -> dict[str, Path]:
    """The shipped files of one kind (a folder of configs/) by name, from a wheel or a checkout."""
    package = Path(__file__).resolve().parents[1]
    root = package / "configs" if (package / "configs").is_dir() else package.parents[1] / "configs"
    return {file.stem: file for file in sorted((root / kind).glob("*.yaml"))}


def load_settings(
    schema: type[Settings], kind: str, source: str | os.PathLike[str], overrides: Sequence[str] = ()
) -> Settings:
    """Settings from a YAML path or a shipped name, with `overrides` applied."""
    return validate(schema, overridden(read_settings(kind, os.fspath(source)), overrides))


def overridden(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply key=value overrides to `values`, in place."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise ParcelleError(f"{override!r} is not a setting.", "Write key=value, as in train.epochs=10.")
        # A filter is text, even where YAML would see a list or a comment in it.
        set_key(values, key, text if key.endswith("where") and text != "null" else _parse(text, key))
    return values


def set_key(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested dictionaries."""
    *sections, last = key.split(".")
    if len(sections) >= _MOST_LEVELS:
        raise ParcelleError(
            f"The key {key[:40]}… has {len(sections) + 1:,} parts, and a key may have {_MOST_LEVELS}.",
            "Write one such as train.epochs.",
        )
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values[last] = value


def with_keys(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of nested dictionaries, with dotted keys set."""
    copied = copy.deepcopy(dict(values))
    for key, value in changes.items():
        set_key(copied, key, value)
    return copied


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries as one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def validate(schema: type[Settings], values: Mapping[str, Any], reader: str = "") -> Settings:
    """Settings from nested dictionaries. `reader`, such as a kind of model, is named if a key is not one of its own."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        reasons = (_explain(schema, problem, reader) for problem in error.errors())
        raise ParcelleError("\n".join(reasons)) from None


def unread_keys(section: Section, prefix: str = "") -> Unread:
    """The keys that have no effect, in a section and its subsections."""
    unread = {prefix + key: reasons for key, reasons in section.unread().items()}
    for name, value in section:
        if isinstance(value, Section):
            unread |= unread_keys(value, f"{prefix}{name}.")
    return unread


def reasons_unread(settings: Section, key: str) -> tuple[str, ...]:
    """The keys whose values leave `key` unread. There are none if it is read."""
    unread = unread_keys(settings).items()
    return tuple(each for name, reasons in unread if f"{key}.".startswith(f"{name}.") for each in reasons)


def has_key(schema: type[Section], key: str) -> bool:
    return any(f"{key}.".startswith(f"{each}.") for each in _keys(schema))


def require_read(settings: Section, in_file: Sequence[str], changed: Sequence[str]) -> None:
    """Refuse a key that has no effect. A key `in_file` passes if it lost its effect through one of the `changed`."""
    values = flatten(settings.model_dump(mode="json"))
    for key in (*changed, *in_file):
        reasons = reasons_unread(settings, key)
        if reasons and (key in changed or set(reasons).isdisjoint(changed)):
            read = [each for each in values if not reasons_unread(settings, each)]
            raise ParcelleError(
                f"{key} is not read with {' '.join(f'{each}={values[each]}' for each in reasons)}, so it "
                "would change nothing.",
                f"Leave it out. {_listed(key, read)}",
            )


def _listed(key: str, read: Sequence[str]) -> str:
    """A sentence that lists the keys of the same section as `key` or, if there are none, the model's own keys."""
    own = [each for each in read if "." in each and not each.startswith(("data.", "train.", "cluster."))]
    near = [each for each in read if each.startswith(f"{key.partition('.')[0]}.")]
    return f"These are read: {', '.join(near if set(near) - set(own) else own)}."


def read_settings(kind: str, source: str, listed: str | None = None) -> dict[str, Any]:
    """The values in a YAML file or a shipped config. A file that holds only a list gives it to the key `listed`."""
    names = shipped(kind)
    file = Path(source) if Path(source).is_file() else names.get(source)
    if file is None:
        raise ParcelleError(f"{source} is neither a YAML file nor a shipped name.", suggest(source, names))
    with concerning(file):
        text = read_text(file)
    values = _parse(text, str(file)) or {}
    if listed and isinstance(values, list):
        return {listed: values}
    if not isinstance(values, dict):
        raise ParcelleError(f"{file} must hold settings as `key: value` lines.")
    return values


class _Loader(yaml.SafeLoader):
    """PyYAML lets a repeated key replace the first without a word."""

    def construct_document(self, node: Any) -> Any:
        """Depth first, so that an anchor which holds itself is an error."""
        _require_small(node)
        return self.construct_object(node, deep=True)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.YAMLError(
                    f"line {key.start_mark.line + 1} repeats the key {key.value}. Give it once."
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _require_small(root: yaml.Node) -> None:
    """Refuse a document that is deep, or that its aliases make huge. Ten lines of them can stand for gigabytes."""
    room, pending = 2 * root.end_mark.index + _MOST_REPEATED, [(root, 0)]
    while pending:
        node, level = pending.pop()
        room -= 1 + len(node.value)
        if level > _MOST_LEVELS:
            raise yaml.YAMLError(f"it is recursive, or more than {_MOST_LEVELS} levels deep. Flatten it.")
        if room < 0:
            raise yaml.YAMLError(f"its aliases repeat more than {_MOST_REPEATED:,} characters. Use fewer.")
        if isinstance(node, yaml.CollectionNode):
            inner = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            pending += [(each, level + 1) for each in inner]


def _parse(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ParcelleError(f"{origin} is not valid YAML: {error}") from None


def _explain(schema: type[BaseModel], problem: Mapping[str, Any], reader: str) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        key, known = next(iter(flatten({key: problem["input"]}))), _keys(schema)
        if not reader:
            return f"Unknown key {key}. {suggest(key, known)}"
        guess = suggest(key, known) + " " if get_close_matches(key, known, 1, 0.85) else ""
        return f"Unknown key {key}. {guess}{reader} does not read it. {_listed(key, known)}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])  # Our own validators name their keys.
    if problem["type"] == "missing":
        return f"{key} must be set."
    rule = "Input should be a list, as in [a, b]" if problem["type"] == "tuple_type" else problem["msg"]
    return f"{key}: {rule}, but it is {problem['input']!r}."


def _keys(schema: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        inner = _section(field.annotation)
        keys += _keys(inner, f"{prefix}{name}.") if inner else [prefix + name]
    return keys


def _section(annotation: Any) -> type[BaseModel] | None:
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None


def pruned(schema: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` without the keys that `schema` lacks."""
    kept = {}
    for name in values.keys() & schema.model_fields.keys():
        inner = _section(schema.model_fields[name].annotation)
        kept[name] = (
            pruned(inner, values[name]) if inner and isinstance(values[name], Mapping) else values[name]
        )
    return kept
