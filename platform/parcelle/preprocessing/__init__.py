"""Fitted steps from stored scans to model input."""

from typing import get_args

from parcelle.config.pretrain import GraphLevel, PretrainConfig
from parcelle.preprocessing.geometry import Geometry
from parcelle.preprocessing.preprocessor import Preprocessor
from parcelle.preprocessing.rows import ConnectivityRows


def preprocessor_for(config: PretrainConfig) -> type[Preprocessor]:
    return Geometry if config.model.encoder in get_args(GraphLevel) else ConnectivityRows
