"""A batch for the tests of the comparators."""

from dataclasses import replace

import numpy as np
import torch

from tests.support.graphs import batch

LABELS = torch.tensor([0, 0, 1, 0])


def scans():
    """Four scans of 20 regions, none dead, with 3 node features."""
    found = batch(4, dead=False, label=LABELS.numpy(), importance=np.ones(4))
    assert found.present.all()
    return replace(found, extras={**found.extras, "nodes": torch.randn(4, 20, 3)})
