"""A step of `autoencoder-paper`, with dropout, backward and Adam, beside the equations as written."""

from argparse import Namespace
from collections.abc import Callable, Iterator

import numpy as np
import torch

from benchmarks.speed.features import complete_series
from benchmarks.speed.timing import ATLAS, Row, median_ms
from parcelle.connectome.correlation import pack, pearson
from parcelle.connectome.gradients import gradients
from parcelle.graph.batch import GraphBatch
from parcelle.models.catalogue import build_objective, load_config
from parcelle.training.engines import TorchEngine, local_device
from tests.support import literal_autoencoder


def rows(regions: int, options: Namespace) -> Iterator[Row]:
    config, device = load_config("autoencoder-paper", [f"train.compile={options.compile}"]), local_device()
    settings, scans = config.autoencoder, config.train.batch_size
    whole = np.stack([pearson(series)[0] for series in complete_series(regions, scans)], dtype="f4")
    present = np.ones((scans, regions), bool)
    nodes = gradients(whole, present, settings.gradients)
    features = {"triangle": pack(whole), "present": present, "nodes": nodes / nodes.std()}
    batch = GraphBatch.unpack(ATLAS, features | {"key": np.arange(scans), "weight": np.ones(scans)}, device)
    fitted = {ATLAS: {"template": nodes[0], "node_scale": np.ones(settings.gradients)}}
    engine = TorchEngine(build_objective(config, fitted), config.train, device)
    model = build_objective(config, fitted).to(device)
    optimiser = torch.optim.Adam(model.parameters(), config.train.learning_rate, fused=True)

    def literal() -> None:
        optimiser.zero_grad()
        literal_autoencoder.losses(model, batch, settings.dropout).mean().backward()
        optimiser.step()

    work: dict[str, Callable[[], object]] = {
        "ours": lambda: engine.step(batch, scans, config.train.learning_rate),
        "literal": literal,
    }
    yield Row("Autoencoder step", "the literal equations", regions, *median_ms(work, 5).values())
