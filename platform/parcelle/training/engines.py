"""What turns a loss into an update: plain torch in one process, or DeepSpeed across workers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.utils.checkpoint import checkpoint

from parcelle.core.errors import ParcelleError
from parcelle.graph.batch import GraphBatch
from parcelle.graph.cpu import fast_products
from parcelle.graph.noise import stream_number
from parcelle.models.backbone import Backbone
from parcelle.models.base import Losses, Objective, PerAtlas
from parcelle.models.config import TrainConfig
from parcelle.training.devices import cuda_fault, device_memory

_MOMENTS = ("exp_avg", "exp_avg_sq")
_EPSILON = 1e-8
_SHARE_FOR_ACTIVATIONS = 1 / 3
"""Of a device's memory. The backward pass needs half as much again, and the rest is for features and weights."""
_MOST_SHAPES = 1024
"""Each atlas has a few batch sizes. By default, `torch.compile` stops compiling after eight, and only logs it."""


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


def micro_batches(batch: GraphBatch, size: int) -> list[GraphBatch]:
    """The batch in pieces of nearly equal size, with at most `size` scans each."""
    size = math.ceil(len(batch) / math.ceil(len(batch) / size))
    return [
        replace(
            batch,
            matrix=batch.matrix[rows],
            present=batch.present[rows],
            extras={name: each[rows] for name, each in batch.extras.items()},
        )
        for rows in (slice(start, start + size) for start in range(0, len(batch), size))
    ]


def bytes_per_scan(objective: Objective, batch: GraphBatch) -> float:
    """The memory that the forward pass keeps for the backward pass, measured on the batch's first two scans."""
    sample, saved = micro_batches(batch, 2)[0], dict[int, int]()

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    device = batch.matrix.device
    with (
        torch.random.fork_rng(devices=[device] * (device.type == "cuda")),
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
        torch.enable_grad(),
    ):
        objective.per_scan(sample)
    there_anyway = (*objective.parameters(), *objective.buffers(), batch.matrix, *batch.extras.values())
    return sum(
        saved[at] for at in saved.keys() - {each.untyped_storage().data_ptr() for each in there_anyway}
    ) / len(sample)


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([each[name] for each in parts]) for name in parts[0]}


class Engine(ABC):
    rank = 0
    workers = 1
    _state: Mapping[Tensor, dict[str, Tensor]]
    """Adam's `step` and moments for each parameter."""

    def __init__(self, objective: Objective, config: TrainConfig, device: torch.device) -> None:
        self.objective = objective.to(device)
        self.config = config
        self.device = device
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.bf16 = config.precision == "bf16" or (config.precision == "auto" and native)
        self.parameters = {name: each for name, each in objective.named_parameters() if each.requires_grad}
        self._model = compiled(self.objective, device) if config.compile else self.objective
        self._sizes: dict[tuple[str, bool], int] = {}

    def step(self, batch: GraphBatch, scans: int, learning_rate: float) -> Losses:
        """One update, from this worker's share of a global batch of `scans`."""
        weights = batch.extras["weight"] / scans
        with fast_products(self.device):
            size = self._micro_batch(batch)
            if size < len(batch) and not self.objective.compares_scans:
                losses, total = self._accumulate(micro_batches(batch, size), scans)
            else:
                losses = self._forward(batch) if size >= len(batch) else self._recomputing(batch, size)
                total = (losses["loss"] * weights).sum()
            self._update(total * self.workers, learning_rate)  # DeepSpeed averages over workers.
        return losses

    @torch.no_grad()
    def evaluate(self, batch: GraphBatch) -> Losses:
        with fast_products(self.device):
            parts = [self.objective.per_scan(each) for each in micro_batches(batch, self._micro_batch(batch))]
            return self.objective.across_scans(_joined(parts), batch)

    def _micro_batch(self, batch: GraphBatch) -> int:
        """The most scans to compute at once. All workers take the same, so that their gradients arrive in one order."""
        if self.config.micro_batch:
            return self.config.micro_batch
        if (key := (batch.atlas, batch.second_half)) not in self._sizes:
            room = _SHARE_FOR_ACTIVATIONS * device_memory(self.device)
            self._sizes[key] = self._least(max(int(room / max(bytes_per_scan(self.objective, batch), 1)), 1))
        return self._sizes[key]

    def _forward(self, batch: GraphBatch) -> Losses:
        if not self.config.compile:
            return self._model(batch)
        with torch._dynamo.config.patch(
            recompile_limit=_MOST_SHAPES, accumulated_recompile_limit=_MOST_SHAPES
        ):
            return self._model(batch)

    def _accumulate(self, pieces: list[GraphBatch], scans: int) -> tuple[Losses, Tensor]:
        """The losses, and a value whose gradient is the sum of the pieces'. DeepSpeed then sees one backward pass."""
        parameters, sums, parts = list(self.parameters.values()), dict[Tensor, Tensor](), []
        for piece in pieces:
            losses = self.objective(piece)
            total = (losses["loss"] * (piece.extras["weight"] / scans)).sum()
            for parameter, gradient in zip(
                parameters, torch.autograd.grad(total, parameters, allow_unused=True), strict=True
            ):
                if gradient is not None:
                    sums[parameter] = sums[parameter] + gradient if parameter in sums else gradient
            parts.append({name: each.detach() for name, each in losses.items()})
        return _joined(parts), torch.stack([(each * gradient).sum() for each, gradient in sums.items()]).sum()

    def _recomputing(self, batch: GraphBatch, size: int) -> Losses:
        """A contrastive loss needs all its negatives at once. So each piece is computed again in the backward pass."""

        def compute(_: Tensor, piece: GraphBatch) -> dict[str, Tensor]:
            return self.objective.per_scan(piece)  # The tensor tells torch whose random state to restore.

        parts = [
            checkpoint(compute, each.matrix, each, use_reentrant=False) for each in micro_batches(batch, size)
        ]
        return self.objective.across_scans(_joined(parts), batch)

    def _least(self, value: int) -> int:
        """The least of all workers' values."""
        return value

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
        self._restart_at(steps)
        self._set_weights(weights)
        for name, parameter in self.parameters.items():
            for kind in _MOMENTS:
                self._set_moment(parameter, kind, moments[f"{kind}/{name}"].to(self.device))

    def _restart_at(self, steps: int) -> None:
        for state in self._state.values():
            state["step"].fill_(steps)

    @abstractmethod
    def _update(self, loss: Tensor, learning_rate: float) -> None: ...

    def _clip(self) -> None:
        # As under ZeRO, a layer that a step does not use gets a zero gradient, not None.
        for parameter in self.parameters.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        nn.utils.clip_grad_norm_(self.parameters.values(), self.config.clip, foreach=True)

    def _set_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.objective.load_state_dict(weights)

    def _moment(self, parameter: Tensor, kind: str) -> Tensor:
        return self._state[parameter][kind]

    def _set_moment(self, parameter: Tensor, kind: str, value: Tensor) -> None:
        self._state[parameter][kind].copy_(value)

    def _by_decay(self) -> dict[float, list[Tensor]]:
        owners = [module for module in self.objective.modules() if isinstance(module, PerAtlas)]
        own = {parameter for module in owners for parameter in module.parameters()}
        by_decay: dict[float, list[Tensor]] = {}
        for parameter in self.parameters.values():
            decayed = parameter.ndim > 1 and parameter not in own
            by_decay.setdefault(self.config.weight_decay * decayed, []).append(parameter)
        return by_decay


class TorchEngine(Engine):
    """It calls AdamW as a function. The class imports torch's compiler, which takes longer than a small run."""

    def __init__(self, objective: Objective, config: TrainConfig, device: torch.device) -> None:
        super().__init__(objective, config, device)
        self._groups = self._by_decay()
        self._state = {
            each: {"step": torch.zeros((), device=device)}
            | {kind: torch.zeros_like(each) for kind in _MOMENTS}
            for each in self.parameters.values()
        }

    def _update(self, loss: Tensor, learning_rate: float) -> None:
        loss.backward()
        self._clip()
        for decay, parameters in self._groups.items():
            first, second, steps = (
                [self._state[each][kind] for each in parameters] for kind in (*_MOMENTS, "step")
            )
            with torch.no_grad():
                adamw(
                    parameters,
                    [cast(Tensor, each.grad) for each in parameters],
                    first,
                    second,
                    [],
                    steps,
                    fused=True,
                    amsgrad=False,
                    maximize=False,
                    beta1=self.config.betas[0],
                    beta2=self.config.betas[1],
                    lr=learning_rate,
                    weight_decay=decay,
                    eps=_EPSILON,
                )
            for each in parameters:
                each.grad = None


class DeepSpeedEngine(Engine):
    """Needs a torch process group. bf16 is the encoder's own autocast, so weights and kernels stay in fp32."""

    def __init__(self, objective: Objective, config: TrainConfig, device: torch.device) -> None:
        import deepspeed

        super().__init__(objective, config, device)
        groups = [{"params": each, "weight_decay": decay} for decay, each in self._by_decay().items()]
        self._optimizer = torch.optim.AdamW(groups, betas=config.betas, eps=_EPSILON, fused=True)
        self._state, self._linked = self._optimizer.state, False
        self.rank, self.workers = dist.get_rank(), dist.get_world_size()
        # This operator takes minutes to compile, and leaves a lock behind if interrupted.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        # The default buckets hold 500 million values, and are allocated whatever the model's size.
        bucket = 2 * sum(parameter.numel() for parameter in self.parameters.values())
        self._engine, *_ = deepspeed.initialize(
            model=self._model,
            optimizer=self._optimizer,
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
        self._model = self._engine

    def _least(self, value: int) -> int:
        dist.all_reduce(least := torch.tensor(value, device=self.device), dist.ReduceOp.MIN)
        return int(least)

    def _restart_at(self, steps: int) -> None:
        """The optimizer makes its state in its first step, so take one that changes nothing."""
        self._update(torch.stack([0 * each.sum() for each in self.parameters.values()]).sum(), 0.0)
        super()._restart_at(steps)

    def _update(self, loss: Tensor, learning_rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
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
