"""The diffusion paper's models, by `model.encoder`."""

from functools import partial

from parcelle.models.architecture import Architecture
from parcelle.models.diffusion.anchor_kernel import AnchorMasking
from parcelle.models.diffusion.graph_transformer import GraphDiffusionTransformer, GraphTransformer
from parcelle.models.diffusion.kernel_masking import KernelMasking
from parcelle.models.diffusion.pretraining import DiffusionPretraining
from parcelle.models.rows import ConnectivityRows

ARCHITECTURES = {
    "transformer": Architecture(ConnectivityRows, partial(DiffusionPretraining, GraphTransformer)),
    "gdt": Architecture(ConnectivityRows, partial(DiffusionPretraining, GraphDiffusionTransformer)),
    "anchor_kernel": Architecture(ConnectivityRows, AnchorMasking),
    "kernel": Architecture(ConnectivityRows, KernelMasking),
}
