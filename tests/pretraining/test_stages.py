import pytest

from parcelle.models.catalogue import load_config
from parcelle.pretraining.stages import needs_ray


@pytest.mark.parametrize(
    ("setting", "address", "expected"),
    [
        ("cluster.workers=1", "", False),
        ("cluster.workers=2", "", True),
        ("train.zero_stage=2", "", True),
        ("cluster.engine=deepspeed", "", True),
        ("cluster.workers=1", "auto", True),
        ("cluster.engine=torch", "auto", False),
    ],
)
def test_ray_trains_unless_one_worker_is_alone_on_this_machine(setting, address, expected, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert needs_ray(load_config("default", [setting, "cluster.device=cpu"])) is expected
