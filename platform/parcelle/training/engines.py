"""What turns a loss into an update: plain torch in one process, or DeepSpeed across workers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from parcelle.core.errors import ParcelleError
from parcelle.graph.batch import GraphBatch
from parcelle.graph.cpu import fast_products
from parcelle.graph.noise import stream_number
from parcelle.models.backbone import Backbone
from parcelle.models.base import Losses, Objective, PerAtlas
from parcelle.models.config import TrainConfig
from parcelle.training.devices import cuda_fault

_MOMENTS = ("exp_avg", "exp_avg_sq")


def local_device(choice: str = "auto") -> torch.device:
    if choice == "gpu" and (fault := cuda_fault()):
        raise ParcelleError(
            f"cluster.device=gpu, but {fault.problem}", f"{fault.cure} Or use cluster.device=cpu."
        )
    return torch.device("cpu" if choice == "cpu" or cuda_fault() else "cuda")


def on_device(backbone: Backbone) -> Backbone:
    device = local_device()
    return backbone if device.type == "cpu" else backbone.to(device)


def compiled(objective: Objective, device: torch.device, **options: Any) -> Any:
    """The objective under `torch.compile`. A GPU runs it as CUDA graphs, since launches would take most of the time."""
    torch.compiler.assume_constant_result(stream_number)
    mode = "reduce-overhead" if device.type == "cuda" else None
    return torch.compile(objective, dynamic=False, mode=mode, **options)


class Engine(ABC):
    rank = 0
    workers = 1

    def __init__(self, objective: Objective, config: TrainConfig, device: torch.device) -> None:
        self.objective = objective.to(device)
        self.config = config
        self.device = device
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.bf16 = config.precision == "bf16" or (config.precision == "auto" and native)
        self.parameters = {name: each for name, each in objective.named_parameters() if each.requires_grad}
        self.optimizer = torch.optim.AdamW(self._groups(), betas=config.betas, fused=True)
        self._model = compiled(self.objective, device) if config.compile else self.objective

    def step(self, batch: GraphBatch, scans: int, learning_rate: float) -> Losses:
        """One update, from this worker's share of a global batch of `scans`."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        with fast_products(self.device):
            return self._step(batch, batch.extras["weight"] / scans)

    @abstractmethod
    def _step(self, batch: GraphBatch, weights: Tensor) -> Losses: ...

    def total(self, values: Tensor) -> Tensor:
        """The sum over all workers."""
        return values

    def moments(self) -> dict[str, Tensor]:
        """Adam's whole state by parameter, however it is sharded. Every worker must call this."""
        return {
            f"{kind}/{name}": self._moment(parameter, kind).cpu()
            for name, parameter in self.parameters.items()
            for kind in _MOMENTS
        }

    def load(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor], steps: int) -> None:
        """Go on from a checkpoint, whatever number of workers and sharding wrote it."""
        self._allocate_moments()
        self._set_weights(weights)
        for name, parameter in self.parameters.items():
            for kind in _MOMENTS:
                self._set_moment(parameter, kind, moments[f"{kind}/{name}"].to(self.device))
        for state in self.optimizer.state.values():
            state["step"].fill_(steps)

    def _allocate_moments(self) -> None:
        """Adam makes its state in its first step, so take one that changes nothing."""
        for group in self.optimizer.param_groups:
            group["lr"] = 0.0
        self._update(torch.stack([0 * each.sum() for each in self.parameters.values()]).sum())

    @abstractmethod
    def _update(self, loss: Tensor) -> None: ...

    def _clip(self) -> None:
        # As under ZeRO, a layer that a step does not use gets a zero gradient, not None.
        for parameter in self.parameters.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        nn.utils.clip_grad_norm_(self.parameters.values(), self.config.clip, foreach=True)

    def _set_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.objective.load_state_dict(weights)

    def _moment(self, parameter: Tensor, kind: str) -> Tensor:
        return self.optimizer.state[parameter][kind]

    def _set_moment(self, parameter: Tensor, kind: str, value: Tensor) -> None:
        self.optimizer.state[parameter][kind].copy_(value)

    def _groups(self) -> list[dict[str, object]]:
        owners = [module for module in self.objective.modules() if isinstance(module, PerAtlas)]
        own = {parameter for module in owners for parameter in module.parameters()}
        by_decay: dict[float, list[nn.Parameter]] = {}
        for parameter in self.parameters.values():
            decayed = parameter.ndim > 1 and parameter not in own
            by_decay.setdefault(self.config.weight_decay * decayed, []).append(parameter)
        return [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]


class TorchEngine(Engine):
    def _step(self, batch: GraphBatch, weights: Tensor) -> Losses:
        losses = self._model(batch)
        self._update((losses["loss"] * weights).sum())
        return losses

    def _update(self, loss: Tensor) -> None:
        loss.backward()
        self._clip()
        self.optimizer.step()
        self.optimizer.zero_grad()


class DeepSpeedEngine(Engine):
    """Needs a torch process group. bf16 is the encoder's own autocast, so weights and kernels stay in fp32."""

    def __init__(self, objective: Objective, config: TrainConfig, device: torch.device) -> None:
        import deepspeed

        super().__init__(objective, config, device)
        self._linked = False
        self.rank, self.workers = dist.get_rank(), dist.get_world_size()
        # This operator takes minutes to compile, and leaves a lock behind if interrupted.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        # The default buckets hold 500 million values, and are allocated whatever the model's size.
        bucket = 2 * sum(parameter.numel() for parameter in self.parameters.values())
        self._engine, *_ = deepspeed.initialize(
            model=self._model,
            optimizer=self.optimizer,
            config={
                "train_micro_batch_size_per_gpu": 1,  # Required, and not used.
                "gradient_clipping": config.clip if config.zero_stage else 0,
                "timers": {"throughput": {"enabled": False}},  # It would wait for the GPU in every step.
                "zero_optimization": {
                    "stage": config.zero_stage,
                    "reduce_bucket_size": bucket,
                    "allgather_bucket_size": bucket,
                },
            },
        )
        self._engine.enable_backward_allreduce = self.workers > 1 or config.zero_stage > 0

    def _step(self, batch: GraphBatch, weights: Tensor) -> Losses:
        losses = self._engine(batch)
        self._update((losses["loss"] * weights).sum() * self.workers)  # DeepSpeed averages over workers.
        return losses

    def _update(self, loss: Tensor) -> None:
        self._engine.backward(loss)
        if not self.config.zero_stage:  # Every worker has the whole gradient, so this needs no collective.
            self._clip()
        self._engine.step()
        if self.config.zero_stage and not self._linked:
            # DeepSpeed links parameters to their shards of Adam's state when only the first group has any.
            self._engine.optimizer._relink_hp_params_optimizer_state()
            self._linked = True

    def total(self, values: Tensor) -> Tensor:
        if self.workers > 1:
            dist.all_reduce(values)
        return values

    def _set_weights(self, weights: Mapping[str, Tensor]) -> None:
        super()._set_weights(weights)
        if self.config.zero_stage:
            self._engine.optimizer.refresh_fp32_params()  # ZeRO updates its own copy of the weights.

    def _moment(self, parameter: Tensor, kind: str) -> Tensor:
        from deepspeed.utils import safe_get_full_optimizer_state

        if not self.config.zero_stage:
            return super()._moment(parameter, kind)
        return safe_get_full_optimizer_state(parameter, kind)

    def _set_moment(self, parameter: Tensor, kind: str, value: Tensor) -> None:
        from deepspeed.utils import safe_set_full_optimizer_state

        if self.config.zero_stage:
            safe_set_full_optimizer_state(parameter, value, kind)
        else:
            super()._set_moment(parameter, kind, value)
