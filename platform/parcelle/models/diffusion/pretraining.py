"""Diffusion-guided pretraining: GCL, GMAE or both, or a plug-in's objective, on one encoder."""

from collections.abc import Callable
from typing import cast

from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.graph.diffusion import diffusion_energy, drop_probability
from parcelle.models import plugins
from parcelle.models.base import Fitted, Losses, Objective
from parcelle.models.diffusion.config import NodeEncoderConfig, ObjectiveConfig
from parcelle.models.diffusion.contrastive import Contrast
from parcelle.models.diffusion.encoders import NodeEncoder, View
from parcelle.models.diffusion.masked import MaskedReconstruction


class PluginTask(nn.Module):
    def __init__(self, config: NodeEncoderConfig) -> None:
        super().__init__()
        options = config.objective.model_dump(exclude=set(ObjectiveConfig.model_fields))
        self.loss = plugins.load(plugins.OBJECTIVES, config.objective.kind)(config.model.width, **options)

    def forward(self, encoder: NodeEncoder, batch: GraphBatch, whole: View) -> Losses:
        return {"loss": self.loss(encoder.encode(whole, encoder.project(whole)), batch)}


def _task(name: str, config: NodeEncoderConfig, fitted: Fitted) -> nn.Module:
    if name == "gmae":
        return MaskedReconstruction(config, fitted)
    return Contrast(config) if name == "gcl" else PluginTask(config)


class DiffusionPretraining(Objective):
    encoder: NodeEncoder

    def __init__(self, kind: Callable[..., NodeEncoder], config: NodeEncoderConfig, fitted: Fitted) -> None:
        super().__init__()
        self.encoder, self.stages = kind(config, fitted), config.stages
        self.tasks = nn.ModuleDict(
            {name: _task(name, config, fitted) for stage in self.stages for name in stage}
        )
        self.compares_scans = "gcl" in self.tasks

    def mask_probability(self, batch: GraphBatch) -> Tensor | None:
        """Each region's chance of being masked by GMAE or, without GMAE, of being dropped from a view of GCL."""
        config = self.encoder.config
        if "gmae" not in self.tasks and "gcl" not in self.tasks:
            return None
        rate = config.gmae.rate if "gmae" in self.tasks else config.gcl.node_drop
        energy = diffusion_energy(self.encoder.view(batch).kernel, batch.matrix)
        return drop_probability(energy, batch.present, rate, config.objective.guidance)

    def forward(self, batch: GraphBatch) -> Losses:
        return self.across_scans(self.per_scan(batch), batch)

    def per_scan(self, batch: GraphBatch) -> dict[str, Tensor]:
        whole = self.encoder.view(batch)
        # A lone stage never reads `second_half`, or a compiled model would be compiled again midway.
        stage = self.stages[len(self.stages) > 1 and batch.second_half]
        parts = [self.tasks[name](self.encoder, batch, whole) for name in stage]
        return {name: values for part in parts for name, values in part.items()}

    def across_scans(self, parts: dict[str, Tensor], batch: GraphBatch) -> Losses:
        losses = {name: values for name, values in parts.items() if name != "views"}
        if "views" in parts:
            contrast = cast(Contrast, self.tasks["gcl"]).loss(parts["views"], batch)
            losses |= {"loss": losses["loss"] + contrast if losses else contrast, "contrast": contrast}
        return losses
