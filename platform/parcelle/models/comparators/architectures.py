"""The comparators, by `model.encoder`."""

from collections.abc import Callable
from functools import partial

from parcelle.models.architecture import Architecture
from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.comparators.braingnn import BrainGNN
from parcelle.models.comparators.brainnettf import brainnettf
from parcelle.models.comparators.convolutional import ConvolutionalEncoder, GraphiteDecoder, PerceptronDecoder
from parcelle.models.comparators.gate import GateDecoder, GateEncoder
from parcelle.models.comparators.gdc import GDC, AdaptiveGDC
from parcelle.models.comparators.grale import GraleDecoder, GraleEncoder
from parcelle.models.comparators.objectives import GraphLevelAutoencoder, GraphMAE, Unpretrained
from parcelle.models.rows import ConnectivityRows

_SUPERVISED: dict[str, Callable] = {
    "braingnn": BrainGNN,
    "brainnettf": brainnettf,
    "gdc": GDC,
    "adaptive_gdc": AdaptiveGDC,
}
_AUTOENCODERS: dict[str, tuple] = {
    "gae": (partial(ConvolutionalEncoder, readout="mean"), PerceptronDecoder),
    "graphite": (partial(ConvolutionalEncoder, readout="attention"), GraphiteDecoder),
    "grale": (GraleEncoder, GraleDecoder),
    "gate": (GateEncoder, GateDecoder),
}
ARCHITECTURES = {
    **{
        name: Architecture(ConnectivityRows, partial(Unpretrained, encoder), needs_labels=True)
        for name, encoder in _SUPERVISED.items()
    },
    **{
        name: Architecture(CoarseInput, partial(GraphLevelAutoencoder, encoder, decoder))
        for name, (encoder, decoder) in _AUTOENCODERS.items()
    },
    "graphmae": Architecture(CoarseInput, GraphMAE),
}
