"""What each release stored opens whole, and gives what it gave then. The freeze scripts made the fixtures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.tracking.client import tracking_uri
from tests.support.releases import FIRST, RELEASES, SECOND, THIRD

every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def every_output(kind):
    """A case for each release and name with a frozen output `kind/name`."""
    cases = [
        pytest.param(release, name, id=f"{release.name}-{name}")
        for release in RELEASES
        for group, _, name in (output.partition("/") for output in release.outputs)
        if group == kind
    ]
    return pytest.mark.parametrize(("release", "name"), cases)


def predicted(table):
    return table.get("probability", table["prediction"]).to_numpy(float)


@pytest.fixture
def old_home(release, tmp_path, monkeypatch):
    monkeypatch.setenv("PARCELLE_HOME", str(release.copy_home(tmp_path / "home")))


@every_release
def test_no_fixture_holds_a_local_path(release):
    for file in filter(Path.is_file, release.folder.rglob("*")):
        assert not [each for each in (b"/tmp/", b"/work/", b"/home/", b"/root/") if each in file.read_bytes()]


@every_release
def test_the_corpus_opens(release):
    corpus = parcelle.Corpus(release.corpus)
    assert len(corpus.scans) == release.people and {"site", "diagnosis", "age"} <= set(corpus.scans)
    release.gave("matrix", corpus.matrix(corpus.scans["scan"][0]))
    assert all(
        corpus.series(scan).shape == (release.volumes, release.regions) for scan in corpus.scans["scan"]
    )
    assert (corpus.atlases[release.atlas].geometry is not None) == (release is SECOND)


@every_output("embeddings")
def test_a_bundle_gives_the_same_embeddings_also_once_saved_again(release, name, tmp_path, request):
    if name == "plugin":
        request.getfixturevalue("example_plugin")
    model = parcelle.load(release.bundles[name])
    release.gave(f"embeddings/{name}", model.embed(release.series))
    model.save(tmp_path)
    release.gave(f"embeddings/{name}", parcelle.load(tmp_path).embed(release.series))


@every_output("predictions")
def test_a_tuned_model_gives_the_same_predictions_also_once_saved_again(release, name, tmp_path):
    parcelle.load(release.bundles[name]).save(tmp_path)
    for folder in (release.bundles[name], tmp_path):
        release.gave(f"predictions/{name}", predicted(parcelle.predict(folder, release.new_people)))


@every_output("heads")
def test_a_carried_head_gives_the_same_predictions_and_knows_its_people(release, name):
    model = release.bundles["default"]
    release.gave(f"heads/{name}", predicted(parcelle.predict(model, release.new_people, target=name)))
    assert set(parcelle.predict(model, release.corpus, target=name)["status"]) == {"seen"}


@every_release
def test_the_generator_draws_the_same_scans(release, tmp_path):
    model = release.bundles["autoencoder"]
    corpus = parcelle.generate(model, 3, tmp_path / "generated", seed=1, as_patient_data=True)
    release.gave("generated", [corpus.matrix(scan) for scan in corpus.scans["scan"]])


@every_output("resumed")
def test_the_same_command_resumes_a_checkpoint_to_the_same_end(release, name, old_home):
    version = parcelle.pretrain(name, release.corpus, f"stopped-{name}", release.runs[name])
    assert parcelle.show_model(version.uri)["resumed_from_step"] == 10
    release.gave(f"resumed/{name}", parcelle.load(version.uri).embed(release.series))


@every_release
def test_the_registry_lists_and_loads_its_models(release, old_home):
    listed = [(each.name, each.aliases) for each in parcelle.list_models()]
    assert listed == [("brain", ("champion",)), ("brain-synthetic", ())]
    release.gave("embeddings/default", parcelle.load("brain@champion").embed(release.series))
    release.gave("predictions/finetuned", predicted(parcelle.predict("brain-synthetic", release.new_people)))


@every_release
def test_mlflow_runs_the_scripts_that_were_stored_with_the_models(release, old_home, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    params = {"atlas": release.atlas}
    pretrained = mlflow.pyfunc.load_model("models:/brain@champion")
    release.gave("embeddings/default", pretrained.predict(release.series, params=params))
    tuned = mlflow.pyfunc.load_model("models:/brain-synthetic/1")
    if release is THIRD:  # Its head needs each scan's site.
        sites = parcelle.Corpus(release.new_people).scans["site"]
        answer = pd.concat(
            tuned.predict([scan], params=params | {"site": site})
            for scan, site in zip(release.series, sites, strict=True)
        )
    else:
        answer = tuned.predict(release.series, params=params)
    if release is FIRST:  # Its script only embeds.
        release.gave("embeddings/finetuned", answer)
    else:
        release.gave("predictions/finetuned", predicted(answer))


@every_release
@pytest.mark.parametrize("name", ["default", "transformer"])
def test_start_from_goes_by_the_stored_config(release, name):
    barely = ["cluster.engine=torch", "train.epochs=1", "train.learning_rate=1e-9"]
    settings = [f"start_from={release.bundles[name]}", *barely]
    if (release, name) == (SECOND, "transformer"):
        settings.append("model.readout=mean")  # As it was frozen. The readout is the new run's to choose.
    version = parcelle.pretrain(name, release.corpus, f"after-{release.people}-{name}", settings)
    release.gave(f"embeddings/{name}", parcelle.load(version).embed(release.series))


def test_a_restorer_gives_the_corpus_that_it_gave_and_that_one_is_still_restored(tmp_path):
    new = parcelle.restore(
        THIRD.bundles["restorer"], THIRD.folder / "placed-people", tmp_path / "new", shrink=True
    )
    old = parcelle.Corpus(THIRD.folder / "restored")
    assert old.restored == new.restored and old.restored.shrunk_scans == 12
    THIRD.gave("restored", new.matrix(new.scans["scan"][0]))
    THIRD.gave("restored", old.matrix(old.scans["scan"][0]))


def test_norms_give_the_same_deviations(tmp_path):
    people = THIRD.folder / "placed-people"
    found = parcelle.deviations(THIRD.bundles["norms"], people, tmp_path / "out", "diagnosis == 'control'")
    THIRD.gave("deviations", found.people["deviation"].to_numpy(float))


def test_a_model_of_the_first_release_is_checked_with_what_it_stores():
    model, scan = parcelle.load(FIRST.bundles["finetuned"]), FIRST.series[0]
    assert set(model.predict(FIRST.corpus, target="synthetic")["status"]) == {"seen"}
    said = model.predict([scan, scan[:10], scan * (np.arange(12) < 5)])
    assert said["status"].tolist() == ["ok", "unfamiliar", "unfamiliar"]


@pytest.mark.parametrize("name", ["brain-hypergfm-diff", "gdt-diff"])
def test_a_config_that_now_follows_the_paper_resumes_with_its_released_losses(name):
    from parcelle.bundle.migrations import former_config
    from parcelle.models.catalogue import load_config

    stored, former = parcelle.load(FIRST.bundles[name]).config, former_config(name, [])
    assert (former.gmae, former.gcl) == (stored.gmae, stored.gcl)
    assert former.gmae != load_config(name).gmae
