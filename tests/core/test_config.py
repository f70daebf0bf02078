import re
import resource
import subprocess
import sys

import pytest

from parcelle.core.config import shipped
from parcelle.core.errors import ParcelleError
from parcelle.models.catalogue import load_config
from parcelle.sweeps.config import load_sweep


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
        (["model.encoder=transformer", "model.heads=5"], "model.heads"),
        (["model.encoder=os.system"], "neither built in nor an installed plug-in"),
        (["cluster.workers=8", "train.batch_size=4"], "train.batch_size"),
        (["cluster.engine=torch", "cluster.workers=2"], "cluster.engine"),
        (["cluster.storage=s3://key:secret@bucket"], "no credentials"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(ParcelleError, match=message):
        load_config("default", overrides)


@pytest.mark.parametrize(
    ("name", "setting", "read"),
    [
        ("brainnettf", "model.readout=max", "model.heads"),
        ("default", "graph.kernel=heat", "gmae.rate"),
        ("default", "objective.kind=gcl", "objective.guidance"),
        ("gmae", "gcl.temperature=0.5", "gmae.rate"),
        ("gmae", "graph.time=3", "graph.alpha"),
        ("gmae", "graph.neighbours=3", "graph.density"),
        ("braingfm", "graph.kernel=heat", "graph.density"),
        ("gae", "autoencoder.encoder.heads=2", "autoencoder.encoder.width"),
        ("autoencoder", "autoencoder.dynamics.rank=2", "autoencoder.dynamics.enabled"),
        ("autoencoder", "input.features=tangent", "autoencoder.nodes"),
    ],
)
def test_a_key_that_is_not_read_is_refused_and_those_that_are_read_are_named(name, setting, read):
    with pytest.raises(ParcelleError) as refusal:
        load_config(name, [setting])
    problem, _, listed = str(refusal.value).partition("These are read:")
    assert setting.partition("=")[0] in problem and setting.partition("=")[0] not in listed
    assert read in listed


def test_a_files_key_may_lose_its_use_through_the_command_line_but_not_by_itself(tmp_path):
    assert load_config("transformer", ["objective.kind=gcl"]).objective.kind == "gcl"
    (tmp_path / "mine.yaml").write_text("graph: {kernel: heat, alpha: 0.3}")
    with pytest.raises(ParcelleError, match=r"graph\.alpha is not read with graph\.kernel=heat"):
        load_config(tmp_path / "mine.yaml")


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "mine.yaml").write_text("train: {epochs: 3}\nseed: 1\ntrain: {batch_size: 8}\n")
    with pytest.raises(ParcelleError, match="line 3 repeats the key train"):
        load_config(tmp_path / "mine.yaml")


def test_an_anchor_that_holds_itself_is_refused(tmp_path):
    (tmp_path / "mine.yaml").write_text("train: &loop {epochs: *loop}\n")
    with pytest.raises(ParcelleError, match="recursive"):
        load_config(tmp_path / "mine.yaml")


def test_a_sweeps_common_setting_goes_to_the_rows_that_read_it_and_one_must():
    sweep, common, _ = load_sweep("diffusion-table1", ["model.width=12"])
    assert sweep.config({"base": "gdt"}, common).model.width == 12
    assert sweep.config({"base": "default"}, common) == load_config("default")
    with pytest.raises(ParcelleError, match=r"gcl\.temperature is not read"):
        load_sweep("kernel", ["gcl.temperature=1"])
    with pytest.raises(ParcelleError, match=r"graph\.kernel"):
        load_sweep("kernel", ["base=default"])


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


NESTED = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGED = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        (NESTED, "seed=0", "aliases repeat more than"),
        (MERGED, "seed=0", "aliases repeat more than"),
        (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 20_000}]", "seed=0", "aliases repeat more than"),
        ("", "coding={" + NESTED.replace("\n", ", ") + "}", "aliases repeat more than"),
        ("", "a." * 2_999 + "a=1", "3,000 parts"),
        ("a: " + "[" * 100 + "]" * 100, "seed=0", "20 levels deep"),
    ],
    ids=["aliases", "merges", "long text", "aliases in an override", "dotted parts", "levels"],
)
def test_settings_past_a_limit_are_refused_in_little_memory_and_time(text, override, message, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    (tmp_path / "recipe.yaml").write_text(text)
    words = ["finetune", "recipe.yaml", "--model", "none", "--data", "none", "--out", "none", override]
    done = subprocess.run(
        [sys.executable, "-m", "parcelle", *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=cap,
    )
    assert done.returncode == 1 and re.search(message, done.stderr) and len(done.stderr) < 300, done.stderr


def test_aliases_can_repeat_a_section(tmp_path):
    (tmp_path / "mine.yaml").write_text("train: {epochs: &few 3, batch_size: *few}")
    assert load_config(tmp_path / "mine.yaml").train.batch_size == 3
