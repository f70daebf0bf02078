"""The settings of a pretraining run. docs/configuration.md describes each key."""

import os
import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from parcelle.config.autoencoder import AutoencoderConfig
from parcelle.config.loading import Section, load_settings
from parcelle.config.selection import SelectionConfig

Share = Annotated[float, Field(ge=0, lt=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]


class DataConfig(SelectionConfig):
    validation: Share = 0.1
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    weights: dict[str, Annotated[float, Field(gt=0, le=100)]] = Field(default_factory=dict)


class InputConfig(Section):
    features: Literal["pearson", "tangent"] = "pearson"
    shrinkage: OpenShare = 0.5
    standardise: bool = False


class GraphConfig(Section):
    structure: Literal["graph", "hypergraph"] = "graph"
    density: OpenShare = 0.2
    neighbours: PositiveInt = 10
    kernel: Literal["ppr", "heat", "random_walk"] = "ppr"
    hops: Annotated[int, Field(ge=1, le=200)] = 8
    alpha: OpenShare = 0.15
    decay: OpenShare = 0.5
    time: Annotated[float, Field(gt=0, le=50)] = 2.0


Supervised = Literal["braingnn", "brainnettf", "gdc", "adaptive_gdc"]
GraphLevel = Literal["autoencoder", "gae", "graphite", "grale", "gate", "graphmae"]


class ModelConfig(Section):
    encoder: Literal["transformer", "gdt", "kernel", Supervised, GraphLevel] = "transformer"
    width: PositiveInt = 96
    layers: PositiveInt = 3
    heads: PositiveInt = 3
    dropout: Share = 0.0
    diffuse_input: bool = True
    readout: Literal["diffusion", "mean", "max", "attention", "regions"] = "diffusion"

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.encoder == "kernel" and (
            unused := self.model_dump(exclude={"encoder"}, exclude_defaults=True)
        ):
            raise ValueError(
                f"model.{min(unused)} shapes a network, and model.encoder=kernel is one matrix for each atlas. "
                "Start from the config `transformer`."
            )
        if self.width % self.heads:
            raise ValueError(f"model.heads ({self.heads}) must divide model.width ({self.width}).")
        return self

    @property
    def needs_labels(self) -> bool:
        """Whether it has no pretraining objective."""
        return self.encoder in get_args(Supervised)


class MaskedConfig(Section):
    rate: OpenShare = 0.3
    diffuse_latents: bool = True
    diffuse_target: bool = True
    structure_weight: NonNegativeFloat = 0.5


class ContrastiveConfig(Section):
    node_drop: Share = 0.2
    edge_drop: Share = 0.2
    temperature: PositiveFloat = 0.2
    negatives: Literal["all", "cohort", "site"] = "all"


class ObjectiveConfig(Section):
    kind: Literal["gmae", "gcl", "gcl+gmae", "gcl-then-gmae", "gmae-then-gcl"] = "gmae"
    guidance: Annotated[float, Field(ge=0, le=1)] = 0.8


class TrainConfig(Section):
    epochs: NonNegativeInt = 20
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3
    betas: tuple[Share, Share] = (0.9, 0.95)
    weight_decay: NonNegativeFloat = 0.01
    warmup: Share = 0.05
    schedule: Literal["cosine", "plateau"] = "cosine"
    plateau_epochs: PositiveInt = 10
    patience: PositiveInt | None = None
    clip: PositiveFloat = 1.0
    checkpoint_seconds: NonNegativeFloat = 120
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool = False
    zero_stage: Literal[0, 1, 2] = 0


class ClusterConfig(Section):
    engine: Literal["deepspeed", "torch"] = "deepspeed"
    workers: PositiveInt | None = None
    device: Literal["auto", "cpu", "gpu"] = "auto"
    storage: str | None = None
    restarts: NonNegativeInt = 3
    autoscaling: bool = False

    @model_validator(mode="after")
    def _no_credentials(self) -> Self:
        if self.storage and re.match(r"\w+://[^/]*@", self.storage):
            raise ValueError(
                "cluster.storage is recorded with the model, so it must hold no credentials. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
            )
        return self


class PretrainConfig(Section):
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    start_from: str | None = None
    data: DataConfig = DataConfig()
    input: InputConfig = InputConfig()
    graph: GraphConfig = GraphConfig()
    model: ModelConfig = ModelConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    gmae: MaskedConfig = MaskedConfig()
    gcl: ContrastiveConfig = ContrastiveConfig()
    autoencoder: AutoencoderConfig = AutoencoderConfig()
    train: TrainConfig = TrainConfig()
    cluster: ClusterConfig = ClusterConfig()

    @model_validator(mode="after")
    def _possible(self) -> Self:
        train, cluster = self.train, self.cluster
        workers = cluster.workers or 1
        if workers > train.batch_size:
            raise ValueError(
                f"train.batch_size ({train.batch_size}) is shared by all workers, so it must be at least "
                f"cluster.workers ({workers})."
            )
        if self.objective.kind != "gmae" and self.model.encoder not in ("transformer", "gdt"):
            raise ValueError(
                f"objective.kind={self.objective.kind} is for the graph transformers, but model.encoder is "
                f"{self.model.encoder}. Start from the config `transformer` or `gcl`."
            )
        if "gcl" in self.objective.kind and train.batch_size < 2:
            raise ValueError("GCL contrasts the scans of a batch, so train.batch_size must be 2 or more.")
        if cluster.engine == "torch" and (workers > 1 or train.zero_stage):
            raise ValueError(
                "cluster.engine=torch trains in this process, so it allows neither cluster.workers above 1 "
                "nor train.zero_stage above 0. Use cluster.engine=deepspeed."
            )
        if self.data.validation == 0 and (train.patience or train.schedule == "plateau"):
            raise ValueError("train.patience and train.schedule=plateau need data.validation above 0.")
        if "then" in self.objective.kind and (train.patience or train.schedule == "plateau"):
            raise ValueError(
                f"objective.kind={self.objective.kind} changes the loss midway, so train.patience and "
                "train.schedule=plateau, which compare losses over time, cannot be used with it."
            )
        return self


def load_config(source: str | os.PathLike[str], overrides: Sequence[str] = ()) -> PretrainConfig:
    return load_settings(PretrainConfig, "pretrain", source, overrides)
