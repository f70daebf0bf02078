"""Encoders and objectives from other packages. They are found by name among the installed entry points."""

import inspect
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pydantic import JsonValue, PydanticSchemaGenerationError, TypeAdapter, create_model

from parcelle.core.config import Section
from parcelle.core.errors import ParcelleError

ENCODERS, OBJECTIVES = "parcelle.encoders", "parcelle.objectives"
_GIVEN = {"model": ("in_channels", "out_channels"), "objective": ("width",)}
"""The arguments that parcelle passes to a plug-in. All further ones are its options."""


def installed(group: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=group)}


def load(group: str, name: str) -> Any:
    try:
        return installed(group)[name].load()
    except Exception as error:
        raise ParcelleError(
            f"The plug-in {name} cannot be imported ({error!r}).", "Install it again."
        ) from error


def package_of(group: str, name: str) -> str | None:
    point = installed(group).get(name)
    return f"{point.dist.name} {point.dist.version}" if point and point.dist else None


def with_options(config: type[Section], section: str, plugin: Any) -> Any:
    """Extend a config type's `section` with a key for each option of the plug-in whose default YAML can hold."""
    signature, given = inspect.signature(plugin, eval_str=True), _GIVEN[section]
    try:
        filled = signature.bind(*given).arguments
    except TypeError as error:
        raise ParcelleError(
            f"The plug-in {plugin.__name__} must take {' and '.join(given)}, and give any other argument a "
            f"default ({error})."
        ) from None
    options: dict[str, Any] = {
        name: (_type_of(each), each.default)
        for name, each in signature.parameters.items()
        if name not in filled and isinstance(each.default, bool | int | float | str | tuple | list | None)
    }
    base: Any = config.model_fields[section].annotation
    if taken := options.keys() & base.model_fields.keys():
        raise ParcelleError(
            f"A plug-in's argument {min(taken)} has the name of a key of `{section}`.", "Rename it."
        )
    wider = create_model(base.__name__, __base__=base, **options)
    fields: dict[str, Any] = {section: (wider, wider())}
    return create_model(config.__name__, __base__=config, **fields)


def _type_of(argument: inspect.Parameter) -> Any:
    if argument.annotation is not argument.empty:
        with suppress(PydanticSchemaGenerationError):  # A type such as Tensor.
            TypeAdapter(argument.annotation)
            return argument.annotation
    return JsonValue if argument.default is None else type(argument.default)
