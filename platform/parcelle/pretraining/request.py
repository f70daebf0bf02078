"""The first step of `pretrain`: resolve the config. It needs no torch, so a mistyped key is refused at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from parcelle.core.config import flatten, overridden, read_settings, shipped, with_keys
from parcelle.models.catalogue import config_from
from parcelle.models.config import PretrainConfig

if TYPE_CHECKING:
    from parcelle.model import Model


@dataclass(frozen=True)
class Request:
    source: str
    overrides: Sequence[str]
    config: PretrainConfig
    parent: "Model | None" = None
    """The model that `start_from` names."""


def resolve_request(source: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Request:
    """With `start_from`, every key that the weights depend on takes the parent's value."""
    source = os.fspath(source)
    values = read_settings("pretrain", source)
    in_file, asked, parent = (
        list(flatten(values)),
        flatten(overridden(with_keys(values, {}), overrides)),
        None,
    )
    if isinstance(asked.get("start_from"), str):
        from parcelle.tracking.models import load

        parent = load(asked["start_from"])
        encoder = parent.config.model.encoder
        if asked.get("model.encoder", "transformer") == encoder:
            values, in_file = _inheriting(values, parent.config), []
        elif source == "default":  # For any other config, `Pretraining` says how the two differ.
            own = read_settings("pretrain", encoder) if encoder in shipped("pretrain") else {}
            values, in_file = _inheriting(own, parent.config), []
    return Request(source, overrides, config_from(values, in_file, overrides), parent)


def _inheriting(values: dict[str, Any], parent: PretrainConfig) -> dict[str, Any]:
    theirs = flatten(parent.model_dump(mode="json"))
    return with_keys(values, {key: value for key, value in theirs.items() if parent.ties_weights(key)})
