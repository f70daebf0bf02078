import json
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GCN, GCNConv

import parcelle
from parcelle.models.catalogue import load_config
from parcelle.models.diffusion.config import NodeEncoderConfig
from parcelle.models.plugins import with_options
from tests.support.cohorts import QUICK
from tests.support.plugin import SETTINGS, install_example

HERE = ["cluster.engine=torch", "train.epochs=2", "train.batch_size=16"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install_example(tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return parcelle.synth(tmp_path_factory.mktemp("seen") / "corpus", 48, atlases="tt")


@pytest.fixture(scope="module")
def bundle(site, seen, tmp_path_factory):
    folder, own = tmp_path_factory.mktemp("bundle"), ["objective.kind=edges", "objective.rank=5"]
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        parcelle.load(parcelle.pretrain("gmae", seen, "plugged", [*SETTINGS, *HERE, *own])).save(folder)
    return folder


def test_a_plugin_is_built_with_its_options_and_trained(bundle, installed):
    model = parcelle.load(bundle)
    trained, untrained = model.backbone.objective, model.backbone.twin().objective
    assert len(trained.encoder.layers.convolve.lins) == 3
    assert trained.tasks["edges"].loss.left.out_features == 5
    assert not torch.equal(*(each.encoder.layers.convolve.lins[2].weight for each in (trained, untrained)))
    assert parcelle.show_model(model)["plugins"] == dict.fromkeys(
        ["chebyshev", "edges"], "parcelle-example 1.0"
    )


@pytest.mark.parametrize("mode", ["probe", "full"])
def test_a_plugin_is_fine_tuned_on_an_atlas_that_it_has_not_seen(bundle, installed, tmp_path, mode):
    other = parcelle.synth(tmp_path / "other", 48, atlases="schaefer100x7", seed=1, effect=4)
    settings = [*QUICK, "linear_start=false", f"mode={mode}", *["train.epochs=2"] * (mode == "full")]
    results = parcelle.finetune("synthetic", bundle, other, tmp_path / "out", settings, register=False)
    assert results.board.estimate("model").value > 0.7
    new = parcelle.synth(tmp_path / "new", 2, atlases="aal", seed=2)
    assert parcelle.predict(tmp_path / "out" / "model", new)["score"].notna().all()


@pytest.mark.parametrize(
    ("config", "settings"),
    [
        ("gcl", SETTINGS),
        ("hgmae", SETTINGS),
        ("transformer", ["objective.kind=edges", "model.width=16"]),
    ],
)
def test_plugins_mix_with_built_in_parts_and_keep_scans_apart(installed, seen, config, settings):
    model = parcelle.load(parcelle.pretrain(config, seen, f"mixed-{config}", [*settings, *HERE]))
    series = [seen.series(scan) for scan in seen.scans["scan"][:3]]
    np.testing.assert_allclose(model.embed(series)[2], model.embed(series[2:])[0], atol=1e-4)
    assert np.isfinite(model.facts["validation_loss"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.order=high", "model.order"),
        ("model.layers=2", "order"),
        ("objective.rank=2", "objective.rank"),
    ],
)
def test_options_are_checked_as_any_key_is(installed, setting, message):
    with pytest.raises(parcelle.ParcelleError, match=message):
        load_config("gmae", [*SETTINGS, setting])


def test_options_are_the_arguments_that_a_config_can_hold():
    def module(
        inputs=8, outputs=8, depth=2, top=None, mask: torch.Tensor | None = None, act=nn.functional.relu
    ): ...

    values = with_options(NodeEncoderConfig, "model", module)(model={"top": 3}).model.model_dump(mode="json")
    assert values.items() >= {"depth": 2, "top": 3, "mask": None}.items()
    assert not values.keys() & {"inputs", "outputs", "act"}
    assert with_options(NodeEncoderConfig, "model", GCNConv)().model.normalize is True
    with pytest.raises(parcelle.ParcelleError, match=r"GCN must take .*num_layers"):
        with_options(NodeEncoderConfig, "model", GCN)


def test_a_bundle_without_its_plugin_names_the_package(bundle):
    with pytest.raises(
        parcelle.ParcelleError, match=r"plug-in chebyshev, from the package parcelle-example 1\.0"
    ):
        parcelle.load(bundle)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("path", ["bystander:Module", "bystander.Module", "bystander"])
@pytest.mark.parametrize("plugin", ["chebyshev", "edges"])
def test_a_bundle_never_imports_a_path(bundle, installed, tmp_path, monkeypatch, plugin, path, named):
    (tmp_path / "bystander.py").write_text("class Module: ...")
    monkeypatch.syspath_prepend(tmp_path)
    parcelle.load(bundle).save(tmp_path)
    manifest = json.loads((tmp_path / "bundle.json").read_text().replace(f'"{plugin}"', f'"{path}"'))
    (tmp_path / "bundle.json").write_text(json.dumps(manifest | ({} if named else {"plugins": {}})))
    with pytest.raises(parcelle.ParcelleError, match="plug-in"):
        parcelle.load(tmp_path)
    assert "bystander" not in sys.modules
