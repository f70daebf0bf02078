"""Fitted steps from stored scans to model input."""

from parcelle.config.pretrain import PretrainConfig
from parcelle.preprocessing.geometry import Geometry
from parcelle.preprocessing.preprocessor import Preprocessor
from parcelle.preprocessing.rows import ConnectivityRows

PREPROCESSORS: dict[str, type[Preprocessor]] = {
    "transformer": ConnectivityRows,
    "gdt": ConnectivityRows,
    "autoencoder": Geometry,
}
"""By `model.encoder`."""


def preprocessor_for(config: PretrainConfig) -> type[Preprocessor]:
    return PREPROCESSORS[config.model.encoder]
