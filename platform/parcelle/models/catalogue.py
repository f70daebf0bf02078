"""From settings to a typed config, and from a config to a model, whether it is built in or from a plug-in.

This module imports torch only to build a model, so that a mistyped key is refused at once.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from parcelle.core.config import flatten, overridden, read_settings, require_read, validate
from parcelle.core.errors import ParcelleError, suggest
from parcelle.models import plugins
from parcelle.models.autoencoder.config import CONFIGS as AUTOENCODER
from parcelle.models.comparators.config import CONFIGS as COMPARATORS
from parcelle.models.config import PretrainConfig
from parcelle.models.diffusion.config import CONFIGS as DIFFUSION
from parcelle.models.diffusion.config import KINDS, NodeEncoderConfig
from parcelle.models.restorer.config import CONFIGS as RESTORER

if TYPE_CHECKING:
    from parcelle.models.architectures import Architecture
    from parcelle.models.base import Fitted, Objective


BUILT_IN: dict[str, Any] = AUTOENCODER | COMPARATORS | DIFFUSION | RESTORER
"""The config type of each `model.encoder`. `architectures.py` has the same keys."""


def _plugin(encoder: str) -> Any:
    _require_known("model.encoder", encoder, [*BUILT_IN, *plugins.installed(plugins.ENCODERS)])
    return plugins.load(plugins.ENCODERS, encoder)


@cache
def architecture(encoder: str) -> "Architecture":
    from parcelle.models.architectures import ARCHITECTURES, plugin_architecture

    return ARCHITECTURES.get(encoder) or plugin_architecture(_plugin(encoder))


def config_type(values: Mapping[str, Any]) -> type[PretrainConfig]:
    """The config type for the encoder and the objective that `values` name."""
    flat = flatten(values)
    return _config_type(
        str(flat.get("model.encoder", "transformer")), str(flat.get("objective.kind", KINDS[0]))
    )


@cache
def _config_type(encoder: str, kind: str) -> type[PretrainConfig]:
    config = BUILT_IN.get(encoder) or plugins.with_options(NodeEncoderConfig, "model", _plugin(encoder))
    if kind in KINDS or not issubclass(config, NodeEncoderConfig):
        return config
    _require_known("objective.kind", kind, [*KINDS, *plugins.installed(plugins.OBJECTIVES)])
    return plugins.with_options(config, "objective", plugins.load(plugins.OBJECTIVES, kind))


def _require_known(key: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise ParcelleError(
            f"{key}: {name} is neither built in nor an installed plug-in.", suggest(name, known)
        )


def plugins_of(config: PretrainConfig) -> dict[str, str]:
    """The package behind each plug-in that a config names."""
    used = {config.model.encoder: plugins.ENCODERS} if config.model.encoder not in BUILT_IN else {}
    if isinstance(config, NodeEncoderConfig) and config.objective.kind not in KINDS:
        used[config.objective.kind] = plugins.OBJECTIVES
    return {name: plugins.package_of(group, name) or name for name, group in used.items()}


def require_installed(needed: Mapping[str, str]) -> None:
    """Refuse a stored model whose plug-ins, as `plugins_of` gave them, are missing."""
    for name, package in needed.items():
        if not any(name in plugins.installed(group) for group in (plugins.ENCODERS, plugins.OBJECTIVES)):
            raise ParcelleError(
                f"The model needs the plug-in {name}, from the package {package}.", "Install that."
            )


def config_of(values: Mapping[str, Any]) -> PretrainConfig:
    encoder = flatten(values).get("model.encoder", "transformer")
    return validate(config_type(values), values, f"model.encoder={encoder}")


def load_config(source: str | os.PathLike[str], overrides: Sequence[str] = ()) -> PretrainConfig:
    """The config in a YAML file or of a shipped name, with `overrides`."""
    written = read_settings("pretrain", os.fspath(source))
    return config_from(written, list(flatten(written)), overrides)


def config_from(values: dict[str, Any], in_file: Sequence[str], overrides: Sequence[str]) -> PretrainConfig:
    """The config of `values` with `overrides`. Refuses an override, or a key `in_file`, that would have no effect."""
    config = config_of(overridden(values, overrides))
    require_read(config, in_file, list(flatten(overridden({}, overrides))))
    return config


def build_objective(config: PretrainConfig, fitted: "Fitted") -> "Objective":
    """An untrained model. Its weights depend on `config.seed`, and not on the caller's random state."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        return architecture(config.model.encoder).build(config, fitted)
