"""The loop on features that are already in memory, for fine-tuning and other small fits."""

from collections.abc import Generator, Mapping

import numpy as np
import torch

from parcelle.graph.batch import Features
from parcelle.models.base import Objective
from parcelle.models.config import TrainConfig
from parcelle.training.checkpoints import TrainState
from parcelle.training.engines import TorchEngine
from parcelle.training.loop import Callbacks, Loop
from parcelle.training.sampler import Pool, Sampler


def fit_in_memory(
    objective: Objective,
    train: TrainConfig,
    seed: int,
    training: Mapping[str, Features],
    validation: Mapping[str, Features] | None = None,
    device: torch.device | str = "cpu",
    callbacks: Callbacks | None = None,
) -> TrainState:
    """Train `objective` in place on each atlas's features. It is left on `device`, in evaluation mode.

    Features may bring their own `person` and `group`; `key` and `weight` are the sampler's.
    """
    pools, joined = {}, {}
    for atlas, features in training.items():
        held_out = (validation or {}).get(atlas)
        pools[atlas] = Pool.of_strangers(
            len(features["present"]), len(held_out["present"]) if held_out else 0
        )
        joined[atlas] = (
            {name: np.concatenate([features[name], held_out[name]]) for name in features}
            if held_out
            else features
        )
    sampler = Sampler(pools, seed, train.batch_size, train.epochs)

    def stream(start: int) -> Generator[Features, None, None]:
        for step in sampler.steps(start):
            yield {name: array[step.rows] for name, array in joined[step.atlas].items()}

    return Loop(TorchEngine(objective, train, torch.device(device)), sampler, callbacks or Callbacks()).run(
        stream
    )
