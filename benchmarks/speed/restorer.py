"""The restorer's training step beside a large matrix product. It hides regions, and steadies a stretch of each scan."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.speed.step import LARGE, dense_step
from benchmarks.speed.timing import Row, flops, median_ms, synthetic_features
from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import pack
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.synthetic import Population
from parcelle.models.catalogue import load_config
from parcelle.models.restorer.examples import SiteExamples
from parcelle.models.restorer.inputs import tally_of
from parcelle.models.restorer.references import Field
from parcelle.training.engines import local_device


def rows(regions: int, options: Namespace) -> Iterator[Row]:
    config, device, population = load_config("restorer"), local_device(), Population(regions)
    count = config.train.batch_size
    scans = Connectomes.from_series(
        Atlas("any", regions), [population.person(each)[1] for each in range(count)]
    )
    prior = Field().guess(regions, None, True).joined(tally_of(scans))
    stretches = SiteExamples(scans, prior, prior, config.examples, np.random.default_rng(0)).stretches()
    features = {
        **synthetic_features(regions, count),
        **{name: np.stack([each[name] for each in stretches]) for name in stretches[0]},
        "reference": np.tile(pack(prior.mean.numpy()), (count, 1)),
        "evidence": np.full(count, prior.evidence, np.float32),
    }
    size, step = LARGE[device.type], dense_step("restorer", features)
    large = torch.randn(size, size, device=device)
    took = median_ms({"step": step, "matmul": lambda: large @ large}, 11)
    rates = flops(step) / took["step"] / 1e6, 2 * size**3 / took["matmul"] / 1e6
    yield Row(f"Restorer step ({took['step']:.0f} ms)", "a large `matmul`", regions, *rates, "GFLOP/s")
