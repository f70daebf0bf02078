import json
import shutil
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import parcelle
from parcelle import ParcelleError, export_model, generate, pretrain, synth
from parcelle.analysis.audit import membership_of
from parcelle.analysis.generator import Generator
from parcelle.cli.main import main
from parcelle.connectome.correlation import unpack
from parcelle.core.config import shipped
from parcelle.corpus.selection import select
from parcelle.corpus.store import commit_corpus
from parcelle.people.training_record import TrainingRecord
from parcelle.privacy.membership import Membership
from parcelle.privacy.sharing import prepare_export
from parcelle.privacy.stored_parts import split_of
from parcelle.study.target import Target
from tests.support.cohorts import QUICK

HERE = ["cluster.engine=torch"]
UNTRAINED = [*HERE, "train.epochs=0"]
AUTOENCODER = [
    *HERE,
    "autoencoder.regions=8",
    "autoencoder.latents=2",
    "autoencoder.encoder.layers=1",
    "autoencoder.diffusion={epochs: 3, steps: 100}",
    "train.epochs=1",
]


def trained(config, data, name, overrides):
    return parcelle.load(pretrain(config, data, name, overrides))


def without_tests(model):
    return replace(model, facts={key: each for key, each in model.facts.items() if key != "membership"})


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    return synth(tmp_path_factory.mktemp("crowd"), 600, regions=8, volumes=40).location


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Far more connections than people."""
    return synth(tmp_path_factory.mktemp("wide"), 60, regions=50, volumes=60).location


@pytest.fixture(scope="module")
def plain(crowd):
    return trained("default", crowd, "plain", [*HERE, "train.epochs=1"])


@pytest.fixture(scope="module")
def tuned(cohort, tmp_path_factory):
    """The folder of a model of age, whose parent has a head for the diagnosis from other people."""
    folder = tmp_path_factory.mktemp("tuned")
    others = synth(folder / "others", 40, regions=20, effect=2.0, seed=7)
    parent = trained("default", others, "carrier", [*UNTRAINED, "targets=[synthetic]"])
    parcelle.finetune("age", parent, cohort, folder / "out", QUICK, register=False)
    return folder / "out/model"


@pytest.fixture(scope="module")
def generator(crowd):
    return trained("autoencoder", crowd, "crowd-generator", AUTOENCODER)


def test_the_default_model_is_exported_and_forgets_its_people(plain, crowd, tmp_path):
    export_model("plain", tmp_path / "once")
    export_model(tmp_path / "once", tmp_path / "twice")
    assert parcelle.load(tmp_path / "twice").record.scans is None
    np.testing.assert_array_equal(parcelle.load(tmp_path / "twice").embed(crowd.uri), plain.embed(crowd.uri))
    assert "held-out people (passed)" in (tmp_path / "twice/README.md").read_text()
    with pytest.raises(ParcelleError, match="already exists"):
        export_model(plain, tmp_path / "once")
    assert membership_of(trained("default", crowd, "plain-untrained", UNTRAINED)) == []


@pytest.mark.parametrize(
    ("rank", "auc", "exported"), [(8, 0.7, True), (8, 0.9, False), (8, None, False), (16, 0.64, False)]
)
def test_a_test_with_few_people_is_enough_only_for_the_narrow_kernel(rank, auc, exported, cohort):
    model = trained("default", cohort, f"rank{rank}", [*UNTRAINED, f"model.rank={rank}"])
    with nullcontext() if exported else pytest.raises(ParcelleError, match="patient data"):
        prepare_export(model, [Membership("weights", "synthetic20", auc, 72, 8)], False, False)


def test_heads_leave_only_as_patient_data_and_still_know_their_people(cohort, tmp_path, monkeypatch, capsys):
    corpus = parcelle.Corpus(shutil.copytree(cohort, tmp_path / "data"))
    commit_corpus(corpus.location, corpus.index.assign(cohort="<b>[a](http://b)"), corpus.atlases.values())
    recipe, subjects = (
        shutil.copy(shipped("finetune")["synthetic"], tmp_path / "mine.yaml"),
        corpus.scans["subject"],
    )
    settings = [
        f"targets=[{recipe}]",
        f"data.where=subject != '{subjects[0]}'",
        f"cluster.storage={tmp_path}/runs",
    ]
    model = trained("default", corpus.location, "headed", [*UNTRAINED, *settings])
    assert main(["models", "export", "headed", str(tmp_path / "out")]) != 0
    assert "--as-patient-data" in capsys.readouterr().err and not (tmp_path / "out").exists()

    assert main(["models", "export", "headed", str(tmp_path / "out"), "--as-patient-data"]) == 0
    files = b"".join(file.read_bytes() for file in (tmp_path / "out").iterdir())
    private = [str(tmp_path), model.facts["run"], corpus.fingerprint, *subjects]
    assert not [each for each in private if each.encode() in files]
    card = (tmp_path / "out/README.md").read_text()
    assert "is patient data" in card and r"&lt;b&gt;\[a\](http\://b) 79" in card

    assert main(["models", "show", "headed"]) == main(["models", "list"]) == 0
    printed = capsys.readouterr().out
    assert "from 79 people (<b>[a](http://b) 79)" in printed
    assert [line.split()[1:4] for line in printed.splitlines() if line.startswith("models:/headed/")] == [
        ["pretrained", "synthetic20", "mine"]
    ]

    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "another-home"))
    assert list(parcelle.load(tmp_path / "out").predict(cohort)["status"][1:].unique()) == ["seen"]
    with pytest.raises(ParcelleError, match="the labels of 79"):
        parcelle.evaluate(tmp_path / "out", cohort, tmp_path / "scores")
    with pytest.raises(ParcelleError, match="the labels of 79"):
        parcelle.finetune("synthetic", tmp_path / "out", cohort, tmp_path / "scores")


@pytest.mark.parametrize(("flags", "heads"), [([], ["age"]), (["--all-heads"], ["synthetic", "age"])])
def test_a_fine_tuned_model_leaves_its_parents_other_heads_behind(tuned, cohort, tmp_path, flags, heads):
    assert main(["models", "export", str(tuned), str(tmp_path), "--as-patient-data", *flags]) == 0
    exported, whole = (replace(parcelle.load(each), record=TrainingRecord()) for each in (tmp_path, tuned))
    assert list(exported.heads) == heads
    np.testing.assert_array_equal(exported.predict(cohort)["score"], whole.predict(cohort)["score"])


def test_weights_that_could_not_be_tested_are_patient_data(cohort, tmp_path):
    model = trained("default", cohort, "nobody-held-out", [*HERE, "data.validation=0", "train.epochs=1"])
    with pytest.raises(ParcelleError, match="weights on synthetic20: unknown"):
        export_model(model, tmp_path)
    assert export_model(model, tmp_path, as_patient_data=True).facts["patient_data"]


def test_a_model_that_was_chosen_by_labels_keeps_that_record(plain, cohort, tmp_path):
    target, scans = Target("diagnosis", ("control", "patient")), select(cohort)
    winner = replace(plain, record=plain.record.with_labels([(target.to_json(), scans)], "encoder"))
    with pytest.raises(ParcelleError, match="chosen by"):
        export_model(winner, tmp_path)
    export_model(winner, tmp_path, as_patient_data=True)
    exported = parcelle.load(tmp_path)
    assert len(exported.recognition(scans).labelled(exported.labels_like(target))) == 80
    assert "finetuned/" not in (tmp_path / "people.json").read_text()


def test_statistics_of_a_few_are_refused_and_those_of_a_crowd_are_not(wide, crowd, tmp_path):
    settings = [*UNTRAINED, "data.validation=0.4"]
    few = trained("kernel", wide, "few", settings)
    assert {test.part: test.verdict for test in membership_of(few)} == dict.fromkeys(
        ("mean", "centre", "scale"), "failed"
    )
    with pytest.raises(ParcelleError, match="from 36 training and 24 held-out"):
        export_model(few, tmp_path)
    with pytest.raises(ParcelleError, match="on synthetic50: AUC"):
        export_model(trained("kernel", crowd, "heir", [*settings, "start_from=few"]), tmp_path)
    with pytest.raises(ParcelleError, match="unknown, since the test needs 20"):
        export_model(trained("kernel", crowd, "untested", [*UNTRAINED, "data.validation=0"]), tmp_path)
    export_model(trained("kernel", crowd, "many", settings), tmp_path)
    assert {test.verdict for test in membership_of(parcelle.load(tmp_path))} == {"passed"}


def test_weights_that_learned_their_people_by_heart_are_refused(tmp_path):
    corpus = synth(tmp_path / "data", 40, regions=40, volumes=20).location
    model = trained(
        "default", corpus, "by-heart", [*HERE, "data.validation=0.5", "model.rank=40", "train.epochs=60"]
    )
    with pytest.raises(ParcelleError, match="weights on synthetic40: AUC"):
        export_model(model, tmp_path / "out")


def test_a_model_with_no_stored_tests_is_tested_while_its_corpus_is_at_hand(crowd, tmp_path):
    corpus = shutil.copytree(crowd.uri, tmp_path / "data")
    model = trained("kernel", corpus, "older", [*UNTRAINED, "data.fraction=0.8", "data.where=age > 10"])
    assert membership_of(without_tests(model)) == membership_of(model)
    shutil.rmtree(corpus)
    with pytest.raises(ParcelleError, match="not at hand"):
        export_model(without_tests(model), tmp_path / "out")
    export_model(model, tmp_path / "out")


def test_an_alignment_that_gives_people_away_is_left_out_of_an_export(tmp_path):
    random, corpus = np.random.default_rng(0), tmp_path / "corpus"
    centres = random.uniform([-50, -80, -10], [50, 40, 60], (48, 3))
    mixing = np.exp(-np.linalg.norm(centres[:, None] - centres, axis=2) / 25)
    fine = [random.normal(size=(60, 48)) @ mixing for _ in range(90)]
    for name, regions in (("fine", 48), ("coarse", 40)):
        (tmp_path / name).mkdir()
        np.savetxt(tmp_path / f"{name}.csv", centres[:regions], delimiter=",", header="x,y,z", comments="")
        for at, series in enumerate(fine):
            np.save(
                tmp_path / name / f"sub-{at}.npy", series[:, :regions] + random.normal(0, 0.3, (60, regions))
            )
        options = ["--atlas", name, "--cohort", "both", "--geometry", str(tmp_path / f"{name}.csv")]
        assert main(["ingest", str(tmp_path / name), "--out", str(corpus), *options]) == 0
    model = trained("default", corpus, "aligned", [*HERE, "data.validation=0.3", "train.epochs=1"])
    assert [(test.atlas, test.verdict) for test in membership_of(model) if test.part == "alignment"] == [
        ("coarse", "failed")
    ]
    for whole in (False, True):
        export_model(model, tmp_path / str(whole), as_patient_data=whole)
        kept = parcelle.load(tmp_path / str(whole)).backbone.preprocessor("coarse").arrays["projection"]
        assert np.allclose(kept, model.atlases["coarse"].geometry.projection) != whole


def test_scans_generated_from_a_few_people_are_patient_data(wide, tmp_path):
    model = trained(
        "autoencoder",
        wide,
        "few-generator",
        [*AUTOENCODER, "autoencoder.regions=30", "autoencoder.latents=16", "data.fraction=0.7"],
    )
    for options in ({}, {"walk": 1}):
        with pytest.raises(ParcelleError, match=r"generated \w+ on synthetic50: AUC (0\.[89]|1)"):
            generate(model, 3, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    assert generate(model, 3, tmp_path / "out", as_patient_data=True).notes["patient_data"]


def test_scans_generated_from_a_crowd_are_written_also_after_an_export(generator, tmp_path):
    export_model(generator, tmp_path / "model")
    for name, model in (("here", generator), ("elsewhere", tmp_path / "model")):
        assert not generate(model, 200, tmp_path / name).notes["patient_data"]
    tests = json.loads((tmp_path / "model/bundle.json").read_text())["facts"]["membership"]
    assert {"weights", "mean", "axes", "factors", "generated axes"} < {test["part"] for test in tests}
    with pytest.raises(ParcelleError, match="not at hand"):
        generate(without_tests(parcelle.load(tmp_path / "model")), 200, tmp_path / "unknown")


def test_the_scans_themselves_are_tested_and_not_only_their_generator(generator, tmp_path, monkeypatch):
    split = split_of(generator)
    copies = unpack(split.scans[split.member].read().triangles)
    monkeypatch.setattr(Generator, "sample", lambda *_: iter([(np.zeros((len(copies), 2)), copies)]))
    with pytest.raises(ParcelleError, match=r"generated copies on synthetic8: AUC (0\.9|1)"):
        generate(generator, len(copies), tmp_path)
