"""The settings that every pretraining run has, and those of the models that read rows of a matrix."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from parcelle.core.config import OpenShare, Section, Share, Unread
from parcelle.corpus.selection_config import SelectionConfig


class DataConfig(SelectionConfig):
    validation: Share = 0.1
    """The share of people who are held out for validation."""
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of people to use. A smaller share is a subset of a larger one."""
    weights: dict[str, Annotated[float, Field(gt=0, le=100)]] = Field(default_factory=dict)
    """How often each cohort's scans are drawn in an epoch, as in `{cni: 2.5}`. Other cohorts have 1."""


class TrainConfig(Section):
    epochs: NonNegativeInt = 20
    """Passes over the training scans. 0 registers the untrained model."""
    batch_size: PositiveInt = 32
    """The most scans in a step, over all workers. Each atlas is cut into batches of nearly equal size."""
    micro_batch: PositiveInt | None = None
    """The most scans that a worker computes at once. Unset, it follows from the device's memory."""
    learning_rate: PositiveFloat = 1e-3
    """AdamW's peak learning rate."""
    betas: tuple[Share, Share] = (0.9, 0.95)
    """AdamW's two decay rates."""
    weight_decay: NonNegativeFloat = 0.01
    """Applies only to the weight matrices that atlases share."""
    warmup: Share = 0.05
    """The share of steps over which the learning rate rises."""
    schedule: Literal["cosine", "plateau"] = "cosine"
    """How the learning rate falls. `plateau` halves it when validation stalls, down to 0.00001."""
    plateau_epochs: PositiveInt = 10
    """Epochs without improvement before `plateau` halves the rate."""
    patience: PositiveInt | None = None
    """Stop after this many epochs without improvement, and keep the best epoch's weights."""
    clip: PositiveFloat = 1.0
    """The largest gradient norm."""
    checkpoint_seconds: NonNegativeFloat = 120
    """The time between checkpoints."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is `bf16` on a GPU that has it. Weights, kernels and losses always use `fp32`."""
    compile: bool = False
    """Use `torch.compile`, with CUDA graphs on a GPU."""
    zero_stage: Literal[0, 1, 2] = 0
    """DeepSpeed's ZeRO stage."""

    def unread(self) -> Unread:
        return {} if self.schedule == "plateau" else {"plateau_epochs": ("train.schedule",)}


class ClusterConfig(Section):
    engine: Literal["auto", "deepspeed", "torch"] = "auto"
    """`deepspeed` trains on Ray, and `torch` in the command's own process. `auto` takes Ray if there is a cluster,
    several workers or GPUs, or ZeRO."""
    workers: PositiveInt | None = None
    """Training processes. Unset, a large model has one for each GPU. A small model, or any on CPUs, has one."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` uses GPUs if torch can."""
    storage: str | None = None
    """A folder or `s3://` URI for runs and cached features. Unset, it is `PARCELLE_HOME`."""
    restarts: NonNegativeInt = 3
    """How many times training goes on from its checkpoint after a worker, a node or the storage has failed."""
    feed: Literal["auto", "stream"] = "auto"
    """`auto` keeps the features on the device if they fit. `stream` reads them again in each epoch, to save memory."""
    autoscaling: bool = False
    """Wait for workers that the cluster does not have yet. Only Ray's older autoscaler needs this."""

    @model_validator(mode="after")
    def _no_credentials(self) -> Self:
        if self.storage and re.match(r"\w+://[^/]*@", self.storage):
            raise ValueError(
                "cluster.storage is recorded with the model, so it must hold no credentials. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
            )
        return self


def require_heads(section: Any, name: str) -> Any:
    """The section, if its attention `heads` can share its `width`."""
    if section.width % section.heads:
        raise ValueError(f"{name}.heads ({section.heads}) must divide {name}.width ({section.width}).")
    return section


class ModelConfig(Section):
    encoder: str = "transformer"
    """The kind of model, built in or from a plug-in."""


class NormsConfig(Section):
    where: str | None = None
    """A filter that picks the healthy people, such as `diagnosis == 'control'`, to fit norms on for `deviations`."""


class PretrainConfig(Section):
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Sets the validation people, initial weights, order of scans and augmentation."""
    start_from: str | None = None
    """A model to continue from. Its input settings and architecture are kept."""
    targets: tuple[str, ...] = ()
    """Recipes to fit heads for after training, such as `[abide, age, sex]`."""
    norms: NormsConfig = NormsConfig()
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    cluster: ClusterConfig = ClusterConfig()

    @property
    def negatives(self) -> str:
        """Whose scans share a batch: `all`, or those of one `cohort` or `site`."""
        return "all"

    @property
    def shares_weights(self) -> bool:
        """Whether atlases with geometry are placed on the anchors, and have no layers of their own."""
        return False

    @property
    def is_large(self) -> bool:
        """Whether a step is worth sharing among GPUs. A small model would leave most of even one GPU idle."""
        return False

    @property
    def most_workers(self) -> int:
        """How many GPUs a run takes if `cluster.workers` is unset, and there are enough."""
        return self.train.batch_size if self.is_large else 1

    @property
    def tuning_rate(self) -> float:
        """The learning rate on labels, where a recipe gives none."""
        return 1e-3

    def without_filters(self, shown: str | None = None) -> Self:
        """With `shown` in place of each filter, since a filter can list subjects."""
        sections: dict[str, DataConfig | NormsConfig] = {"data": self.data, "norms": self.norms}
        hidden = {
            name: each.model_copy(update={"where": each.where and shown}) for name, each in sections.items()
        }
        return self.model_copy(update=hidden)

    def ties_weights(self, key: str) -> bool:
        """Whether weights depend on a key, so that a run with `start_from` cannot change it."""
        return key.startswith(("input.", "model."))

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        train, cluster = self.train, self.cluster
        workers = cluster.workers or 1
        if workers > train.batch_size:
            raise ValueError(
                f"train.batch_size ({train.batch_size}) is shared by all workers, so it must be at least "
                f"cluster.workers ({workers})."
            )
        if cluster.engine == "torch" and (workers > 1 or train.zero_stage):
            raise ValueError(
                "cluster.engine=torch trains in this process, so it allows neither cluster.workers above 1 "
                "nor train.zero_stage above 0. Leave cluster.engine out."
            )
        if self.data.validation == 0 and (train.patience or train.schedule == "plateau"):
            raise ValueError("train.patience and train.schedule=plateau need data.validation above 0.")
        return self


class InputConfig(Section):
    features: Literal["pearson", "tangent", "log"] = "pearson"
    """The matrix whose rows are the node features. With `tangent`, a model cannot embed an unseen atlas."""
    shrinkage: OpenShare = 0.5
    """How far matrices are shrunk towards the identity before the tangent map."""
    standardise: bool = False
    """Z-score each connection over the training scans. The model then cannot embed an unseen atlas."""

    @property
    def needs_reference(self) -> bool:
        """Whether an atlas's scans cannot be read until statistics have been fitted on it."""
        return self.features == "tangent" or self.standardise

    def unread(self) -> Unread:
        return {} if self.features == "tangent" else {"shrinkage": ("input.features",)}


class RowsConfig(PretrainConfig):
    input: InputConfig = InputConfig()

    @property
    def reads_mean(self) -> bool:
        """Whether an atlas's own layers are built from its mean training scan."""
        return True
