"""Every kind of model, ours and the plug-ins', and the config type that each reads.

Configs need no torch, so that a mistyped key is refused at once.
"""

import os
import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from parcelle import models
from parcelle.core.config import flatten, overridden, read_settings, require_read, validate
from parcelle.core.errors import ParcelleError, suggest
from parcelle.models import plugins
from parcelle.models.config import PretrainConfig
from parcelle.models.diffusion.config import KINDS, NodeEncoderConfig

if TYPE_CHECKING:
    from parcelle.models.architecture import Architecture
    from parcelle.models.encoder import Fitted
    from parcelle.models.objective import Objective


@cache
def _built_in(module: str = "config", table: str = "CONFIGS") -> dict[str, Any]:
    """By `model.encoder`, what every folder of `models` lists in that table."""
    folders = [each.name for each in pkgutil.iter_modules(models.__path__) if each.ispkg]
    listed = [getattr(import_module(f"{models.__name__}.{folder}.{module}"), table) for folder in folders]
    return {name: each for own in listed for name, each in own.items()}


def _plugin(encoder: str) -> Any:
    _require_known("model.encoder", encoder, [*_built_in(), *plugins.installed(plugins.ENCODERS)])
    return plugins.load(plugins.ENCODERS, encoder)


@cache
def architecture(encoder: str) -> "Architecture":
    from parcelle.models.architecture import Architecture
    from parcelle.models.diffusion.pretraining import DiffusionPretraining
    from parcelle.models.diffusion.pyg_encoder import PygEncoder
    from parcelle.models.rows import ConnectivityRows

    if encoder in _built_in():
        return _built_in("architectures", "ARCHITECTURES")[encoder]
    return Architecture(
        ConnectivityRows, partial(DiffusionPretraining, partial(PygEncoder, _plugin(encoder)))
    )


def config_type(values: Mapping[str, Any]) -> type[PretrainConfig]:
    """That of the encoder and the objective that `values` name."""
    flat = flatten(values)
    return _config_type(
        str(flat.get("model.encoder", "transformer")), str(flat.get("objective.kind", KINDS[0]))
    )


@cache
def _config_type(encoder: str, kind: str) -> type[PretrainConfig]:
    config = _built_in().get(encoder) or plugins.with_options(NodeEncoderConfig, "model", _plugin(encoder))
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
    used = {config.model.encoder: plugins.ENCODERS} if config.model.encoder not in _built_in() else {}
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
    """A key that would not be read is refused, if it is among the `overrides` or the keys `in_file`."""
    config = config_of(overridden(values, overrides))
    require_read(config, in_file, list(flatten(overridden({}, overrides))))
    return config


def build_objective(config: PretrainConfig, fitted: "Fitted") -> "Objective":
    """An untrained model. Its weights depend on `config.seed`, and not on the caller's random state."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        return architecture(config.model.encoder).build(config, fitted)
