import os

import pytest
import yaml

import parcelle
from tests.support.plugin import SETTINGS, install_example


@pytest.mark.slow
def test_a_plugin_trains_on_ray_workers_and_in_a_sweep(cohort, ray_address, tmp_path, monkeypatch):
    import ray

    site = install_example(tmp_path)
    monkeypatch.syspath_prepend(site)
    settings = [each for each in SETTINGS if "order" not in each] + ["objective.kind=edges", "train.epochs=2"]
    grid = {"Order": {f"order {order}": {"model.order": order} for order in (1, 3)}}
    (tmp_path / "order.yaml").write_text(yaml.safe_dump({"base": "gmae", "seeds": [0], "grid": grid}))
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    ray.init(runtime_env={"env_vars": {"PYTHONPATH": path}}, log_to_driver=False)
    try:
        version = parcelle.pretrain("gmae", cohort, "plugged-ray", [*settings, "cluster.workers=2"])
        swept = parcelle.sweep(
            tmp_path / "order.yaml", cohort, tmp_path / "out", [*settings, "folds.repeats=1"]
        )
    finally:
        ray.shutdown()
    assert parcelle.load(version).facts["scans_seen"] == 2 * 72
    assert swept.trials["status"].tolist() == ["finished"] * 2
    assert swept.trials["validation_loss"].nunique() == 2
    winner = parcelle.load(swept.registered).backbone.objective.encoder.layers
    assert len(winner.convolve.lins) == (1, 3)[swept.winner]
