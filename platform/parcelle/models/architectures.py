"""Each built-in kind of model, by `model.encoder`: the input that it reads, and how it is built."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.autoencoder.reconstruction import Reconstruction
from parcelle.models.base import Encoder, Fitted, Objective
from parcelle.models.comparators.autoencoders import (
    ConvolutionalEncoder,
    GateDecoder,
    GateEncoder,
    GraleDecoder,
    GraleEncoder,
    GraphiteDecoder,
    GraphLevelAutoencoder,
    GraphMAE,
    PerceptronDecoder,
)
from parcelle.models.comparators.classifiers import GDC, AdaptiveGDC, BrainGNN, Unpretrained, brainnettf
from parcelle.models.diffusion.anchor_kernel import AnchorMasking
from parcelle.models.diffusion.encoders import (
    GraphDiffusionTransformer,
    GraphTransformer,
    NodeEncoder,
    PygEncoder,
)
from parcelle.models.diffusion.learned_kernel import KernelMasking
from parcelle.models.diffusion.pretraining import DiffusionPretraining
from parcelle.models.preprocessor import Preprocessor
from parcelle.models.restorer.inputs import RestorerInput
from parcelle.models.restorer.objective import Restoration
from parcelle.models.rows import ConnectivityRows


@dataclass(frozen=True)
class Architecture:
    inputs: type[Preprocessor[Any]]
    build: Callable[[Any, Fitted], Objective]
    """From the config and each atlas's fitted preprocessing to an untrained model."""
    needs_labels: bool = False
    """Whether it has no pretraining objective."""


def _diffusion_guided(encoder: Callable[..., NodeEncoder]) -> Architecture:
    return Architecture(ConnectivityRows, partial(DiffusionPretraining, encoder))


def _classifier(encoder: Callable[..., Encoder]) -> Architecture:
    return Architecture(ConnectivityRows, partial(Unpretrained, encoder), needs_labels=True)


def _graph_level(encoder: Callable[..., Encoder], decoder: Callable[..., nn.Module]) -> Architecture:
    return Architecture(CoarseInput, partial(GraphLevelAutoencoder, encoder, decoder))


def plugin_architecture(module: Callable[..., nn.Module]) -> Architecture:
    return _diffusion_guided(partial(PygEncoder, module))


ARCHITECTURES = {
    "anchor_kernel": Architecture(ConnectivityRows, AnchorMasking),
    "kernel": Architecture(ConnectivityRows, KernelMasking),
    "transformer": _diffusion_guided(GraphTransformer),
    "gdt": _diffusion_guided(GraphDiffusionTransformer),
    "autoencoder": Architecture(CoarseInput, Reconstruction),
    "restorer": Architecture(RestorerInput, Restoration),
    "braingnn": _classifier(BrainGNN),
    "brainnettf": _classifier(brainnettf),
    "gdc": _classifier(GDC),
    "adaptive_gdc": _classifier(AdaptiveGDC),
    "gae": _graph_level(partial(ConvolutionalEncoder, readout="mean"), PerceptronDecoder),
    "graphite": _graph_level(partial(ConvolutionalEncoder, readout="attention"), GraphiteDecoder),
    "grale": _graph_level(GraleEncoder, GraleDecoder),
    "gate": _graph_level(GateEncoder, GateDecoder),
    "graphmae": Architecture(CoarseInput, GraphMAE),
}
