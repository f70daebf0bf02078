import pytest

from parcelle.config.loading import shipped
from parcelle.config.pretrain import load_config
from parcelle.config.sweep import load_sweep
from parcelle.errors import ParcelleError


def test_overrides_beat_the_file_which_beats_the_defaults(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("train: {epochs: 3, batch_size: 8}\n")
    config = load_config(file, ["train.epochs=5", "train.learning_rate=1e-4", "data.where=site == 'a: #b'"])
    assert (config.train.epochs, config.train.batch_size, config.train.clip) == (5, 8, 1.0)
    assert (config.train.learning_rate, config.data.where) == (1e-4, "site == 'a: #b'")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.epoch=1"], "Unknown key train.epoch. Did you mean train.epochs"),
        (["train.epochs=-1"], "train.epochs"),
        (["epochs"], "key=value"),
        (["data.atlases=[ho"], "data.atlases is not valid YAML"),
        (["model.heads=5"], "model.heads"),
        (["model.layers=2"], "Start from the config `transformer`"),
        (["objective.kind=gcl"], "model.encoder is kernel"),
        (["cluster.workers=8", "train.batch_size=4"], "train.batch_size"),
        (["cluster.engine=torch", "cluster.workers=2"], "cluster.engine"),
        (["cluster.storage=s3://key:secret@bucket"], "no credentials"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(ParcelleError, match=message):
        load_config("default", overrides)


@pytest.mark.parametrize("name", shipped("sweeps"))
def test_every_row_of_a_shipped_sweep_is_a_config_of_its_own(name):
    sweep, *_ = load_sweep(name, [])
    configs = [
        (sweep.config(changes, []).model_dump_json(), changes.get("method"))
        for _, changes in sweep.rows(["a", "b"], {})
    ]
    assert len(set(configs)) == len(configs) >= (1 if sweep.search else 2)


def test_a_sweeps_overrides_go_where_they_belong():
    sweep, pretraining, scoring = load_sweep(
        "kernel", ["seeds=[4]", "train.epochs=1", "folds.count=3", "recipe.seed=2", "recipe=cni"]
    )
    assert (sweep.seeds, sweep.recipe, pretraining, scoring) == (
        (4,),
        "cni",
        ["train.epochs=1"],
        ["folds.count=3", "seed=2"],
    )
    with pytest.raises(ParcelleError, match=r"varies graph\.kernel"):
        load_sweep("kernel", ["graph.kernel=heat"])
