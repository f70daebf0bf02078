"""The config that a `pretrain` command asks for."""

from collections.abc import Sequence

from parcelle.core.config import flatten, overridden, read_settings, shipped, with_keys
from parcelle.models.catalogue import config_from, load_config
from parcelle.models.config import PretrainConfig


def requested_config(source: str, overrides: Sequence[str]) -> PretrainConfig:
    """With `start_from`, all that the weights are tied to is the parent's."""
    written = read_settings("pretrain", source)
    asked = flatten(overridden(with_keys(written, {}), overrides))
    if not isinstance(asked.get("start_from"), str):
        return load_config(source, overrides)
    from parcelle.tracking.models import load

    parent = load(asked["start_from"]).config
    encoder = parent.model.encoder
    if asked.get("model.encoder", "transformer") != encoder:
        if source != "default":
            return load_config(source, overrides)  # `Pretraining` says how they differ.
        written = read_settings("pretrain", encoder) if encoder in shipped("pretrain") else {}
    tied = {
        key: value
        for key, value in flatten(parent.model_dump(mode="json")).items()
        if parent.ties_weights(key)
    }
    return config_from(with_keys(written, tied), [], overrides)
