import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score

import parcelle
from parcelle.analysis import realism
from parcelle.analysis.generator import fit_generator
from parcelle.cli.main import main
from parcelle.connectome.correlation import pack, present_pairs, unpack
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.corpus.store import Corpus, commit_corpus
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config
from parcelle.models.rows import ConnectivityRows
from parcelle.people.groups import groups
from parcelle.people.training_record import TrainingRecord
from parcelle.training.partition import partition
from parcelle.workflows.analyze import analyze
from parcelle.workflows.finetune import finetune
from parcelle.workflows.generate import generate
from parcelle.workflows.pretrain import pretrain
from parcelle.workflows.synth import synth

SMALL = [
    "autoencoder.regions=12",
    "autoencoder.latents=4",
    "autoencoder.encoder.layers=2",
    "autoencoder.diffusion={epochs: 5, steps: 100}",
    "train.epochs=3",
    "cluster.engine=torch",
]


@pytest.fixture(autouse=True)
def fewer_generated_scans(monkeypatch):
    monkeypatch.setattr(realism, "GENERATED", 60)


@pytest.fixture(scope="module")
def model(cohort):
    pretrain("autoencoder", cohort, "geometry", SMALL)
    return parcelle.load("geometry")


def matrices(path):
    return unpack(select(path).read().triangles)


def test_analyze_sets_unseen_people_beside_pca_of_the_training_people(model, cohort, tmp_path, capsys):
    assert main(["analyze", "geometry", "--data", str(cohort), "--out", str(tmp_path)]) == 0
    metrics, stored = (
        json.loads((tmp_path / "metrics.json").read_text()),
        np.load(tmp_path / "reconstructions.npz"),
    )
    used, held_out = partition(select(cohort), groups(select(cohort)), model.config.data, model.config.seed)
    assert set(stored["scan"]) == set(Corpus(cohort).scans["scan"]) - set(used.scans["scan"])
    assert stored["target"].shape == stored["model"].shape == stored["pca"].shape == (16, 12, 12)
    for method in ("model", "pca"):
        errors = np.nanmean((stored[method] - stored["target"]) ** 2, axis=(1, 2))
        assert metrics["reconstruction"][method] == pytest.approx(errors.mean(), rel=1e-4)
        assert errors.mean() < metrics["reconstruction"]["mean"]

    training = model.backbone.preprocessor("synthetic20").read(used[~held_out])
    values = np.where(present_pairs(training["present"]), training["triangle"], np.nan)
    pca = PCA(4, svd_solver="full").fit(np.where(np.isnan(values), np.nanmean(values, axis=0), values))
    whole = np.isfinite(stored["target"]).all(axis=(1, 2))
    expected = pca.inverse_transform(pca.transform(pack(stored["target"][whole])))
    np.testing.assert_allclose(pack(stored["pca"][whole]), expected, atol=1e-4)

    assert set(metrics["phenotypes"]) >= {"diagnosis", "age", "sex"}
    assert metrics["generation"]["edge_ks"] < 0.1
    assert metrics["privacy"] == [test for test in model.facts["membership"] if "generated" in test["part"]]
    assert set(metrics["left_out"]) == {"task_decoding", "dispersion", "behaviour"}
    assert "Left out. It needs a task column" in (tmp_path / "report.html").read_text()
    assert metrics["synthetic"] and "synthetic data" in capsys.readouterr().out
    with pytest.raises(ParcelleError, match="--overwrite"):
        analyze(model, cohort, tmp_path)


def test_analyze_reads_tasks_and_behaviour_in_another_corpus(model, tmp_path):
    corpus = synth(tmp_path / "tasks", scans=48, regions=20, effect=6, seed=1)
    person = np.arange(48) // 2
    index = corpus.index.assign(
        subject=person.astype(str),
        task=["rest", "<b>math</b>"] * 24,
        score=person % 5,
        kin=np.minimum(person, 20),
    )
    commit_corpus(corpus.location, index, corpus.atlases.values())
    metrics = analyze(
        model, corpus.location, tmp_path / "out", behaviour=["Score"], phenotypes=["task", "score"]
    )
    task = metrics["phenotypes"]["task"]
    assert task["model_low"] < task["model"] < task["model_high"] and task["model"] > 0.6
    assert metrics["phenotypes"]["score"]["metric"] == "r2"
    assert metrics["left_out"] == {} and metrics["people_seen"] == 0
    assert metrics["task_decoding"]["model"] > 0.7
    assert len(metrics["behaviour"]) == 2 + 4
    assert len(np.load(tmp_path / "out/reconstructions.npz")["target"]) == 24
    assert "<b>math" not in (tmp_path / "out/report.html").read_text()


def test_people_who_were_seen_are_never_scored_as_unseen(model, cohort, tmp_path):
    seen = sorted(
        partition(select(cohort), groups(select(cohort)), model.config.data, 0)[0].scans["subject"]
    )[:3]
    metrics = analyze(model, cohort, tmp_path / "seen", where=f"subject in {seen}")
    assert "reconstruction" not in metrics and "there are 0" in metrics["left_out"]["reconstruction"]
    assert len(np.load(tmp_path / "seen/reconstructions.npz")["target"]) == 0

    replace(model, record=TrainingRecord(None), facts={}).save(tmp_path / "exported")
    metrics = analyze(tmp_path / "exported", cohort, tmp_path / "unknown", where="age < 25")
    assert metrics["people_seen"] == "unknown" and "not at hand" in metrics["left_out"]["privacy"]
    assert "no record of whom it has seen" in (tmp_path / "unknown/report.html").read_text()


def test_generate_writes_valid_synthetic_matrices_from_a_seed(model, tmp_path):
    assert (
        main(
            ["generate", "geometry", "--count", "300", "--as-patient-data", "--out", str(tmp_path / "first")]
        )
        == 0
    )
    corpus, first = Corpus(tmp_path / "first"), matrices(tmp_path / "first")
    assert corpus.synthetic and first.shape == (300, 12, 12) and len(np.unique(first, axis=0)) == 300
    assert np.linalg.eigvalsh(first).min() > 0
    assert (np.diag(corpus.matrix(corpus.scans["scan"][0])) == 1).all()
    again, other = (generate(model, 300, tmp_path / str(seed), seed, as_patient_data=True) for seed in (0, 1))
    np.testing.assert_array_equal(matrices(again.location), first)
    assert not np.allclose(matrices(other.location), first, atol=0.1)
    assert set(other.scans["cohort"]).isdisjoint(corpus.scans["cohort"])


def test_a_walk_takes_even_steps_along_a_line(model, tmp_path):
    walked = generate(model, 5, tmp_path / "walk", walk=1, as_patient_data=True)
    latents, steps = walked.scans.filter(like="latent").to_numpy(), matrices(walked.location)
    np.testing.assert_allclose(np.diff(latents, n=2, axis=0), 0, atol=1e-5)
    assert (np.diff(np.linalg.norm(steps - steps[0], axis=(1, 2))) > 0).all()
    ends = [str(latents[at].tolist()) for at in (0, -1)]
    assert (
        main(
            [
                "generate",
                "geometry",
                "--count",
                "5",
                "--as-patient-data",
                "--out",
                str(tmp_path / "line"),
                "--line",
                *ends,
            ]
        )
        == 0
    )
    np.testing.assert_allclose(matrices(tmp_path / "line"), steps, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "--count must be from 1"),
        ({"walk": 5}, "from 1 to 4"),
        ({"line": ([0, 0], [1, 1])}, "must be 4 numbers"),
        ({"line": ([np.nan] * 4, [1] * 4)}, "must be 4 numbers"),
        ({"atlas": "synthetic2"}, "Did you mean synthetic20"),
        ({"condition": "diagnosi"}, "Did you mean diagnosis"),
        ({"condition": "age"}, "different numbers"),
        ({"condition": "subject"}, "of their own"),
        ({"condition": "diagnosis", "classes": ["patiant"]}, "Did you mean patient"),
        ({"condition": "diagnosis", "detail": True}, "--as-patient-data"),
        ({"condition": "diagnosis", "walk": 1}, "take no --condition"),
        ({"classes": ["patient"]}, "need --condition"),
    ],
)
def test_generate_refuses_a_mistake_and_writes_nothing(model, tmp_path, options, message):
    with pytest.raises(ParcelleError, match=message):
        generate(model, **{"count": 3, "out": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()


def test_a_classifier_of_conditioned_scans_finds_the_planted_disorder_in_real_ones(tmp_path):
    # The shared cohort holds out too few people for an interval of the AUC to clear chance reliably.
    cohort = synth(tmp_path / "cohort", scans=160, regions=20, effect=4).location
    pretrain("autoencoder", cohort, "conditioned", SMALL)
    model = parcelle.load("conditioned")
    options = {"condition": "Diagnosis", "as_patient_data": True, "data": cohort}
    corpus = generate(model, 201, tmp_path / "both", detail=True, **options)
    assert corpus.scans["diagnosis"].value_counts().to_dict() == {"control": 101, "patient": 100}
    real = select(cohort)
    unseen = real[
        ~real.scans["scan"].isin(partition(real, groups(real), model.config.data, 0)[0].scans["scan"])
    ]
    classifier = RidgeClassifier(100).fit(pack(matrices(corpus.location)), corpus.scans["diagnosis"])
    scores = classifier.decision_function(model.backbone.preprocessor("synthetic20").read(unseen)["triangle"])
    assert roc_auc_score(unseen.scans["diagnosis"], scores) > 0.9
    assert corpus.notes["usefulness"]["people"] == 48 and corpus.notes["usefulness"]["generated_low"] > 0.8
    one = generate(model, 7, tmp_path / "one", classes=["Patient"], **options)
    assert list(one.scans["diagnosis"]) == ["patient"] * 7 and "two or more" in one.notes["usefulness"]


def test_other_models_and_tiny_cohorts_cannot_generate(model, cohort, tmp_path):
    config, scans = load_config("default"), select(cohort)
    with pytest.raises(ParcelleError, match="pretrain autoencoder"):
        generate(
            Model(Backbone.untrained(config, {"synthetic20": ConnectivityRows.fit(config, scans)})),
            3,
            tmp_path,
        )
    few = fit_generator(replace(model, parts={}), scans[np.arange(80) < 5], scans[np.arange(80) > 70])
    with pytest.raises(ParcelleError, match="6 or more training people"):
        generate(few, 3, tmp_path)


def test_a_scan_embeds_the_same_alone_or_in_a_group(model, cohort):
    corpus = Corpus(cohort)
    series = [corpus.series(scan) for scan in corpus.scans["scan"][:40]]
    series[7][:, :3] = 0
    together = model.embed(series)
    assert together.shape == (40, 4)
    for at in (0, 7, 39):
        np.testing.assert_allclose(model.embed([series[at]])[0], together[at], atol=1e-5)


def test_the_papers_model_with_dynamics_trains_embeds_and_is_fine_tuned(cohort, tmp_path):
    settings = [*SMALL, "train.epochs=2", "autoencoder.dynamics={enabled: true, volumes: 20, width: 16}"]
    pretrain("autoencoder-paper", cohort, "dynamic", settings)
    assert main(["embed", "dynamic", "--data", str(cohort), "--out", str(tmp_path / "latents.parquet")]) == 0
    first, model = pd.read_parquet(tmp_path / "latents.parquet").iloc[0], parcelle.load("dynamic")
    series = Corpus(cohort).series(first["scan"])
    forwards, backwards, _ = model.embed([series, series[::-1], series[:15]], tr=2.0)
    np.testing.assert_allclose(forwards, first["embedding"], atol=1e-3)
    assert not np.allclose(forwards, backwards, atol=1e-5)

    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("label: {column: diagnosis, positive: patient}\nfolds: {count: 2, repeats: 1}\n")
    finetune(recipe, "dynamic", cohort, tmp_path / "tuned", ["mode=full", "train.epochs=1"])
    assert len(pd.read_parquet(tmp_path / "tuned/predictions.parquet")) == 80
