import copy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.atlases.catalogue import built_in
from parcelle.cli.main import main
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.people.groups import groups
from parcelle.privacy.membership import Membership
from parcelle.privacy.sharing import prepare_export
from parcelle.workflows.synth import synth
from tests.support.cohorts import QUICK, edited
from tests.support.restorer import SMALL


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A restorer on two atlases, and a lab's `series` on one of them, of which four can't be restored."""
    folder = tmp_path_factory.mktemp("restore")
    paired = synth(folder / "paired", 48, atlases=["tt", "ho"], volumes=70, effect=2.0)
    settings = [*SMALL, "train.epochs=1", "data.where=subject <= 'synthetic-00030'", "data.validation=0.2"]
    model = parcelle.load(parcelle.pretrain("restorer", paired, "restorer", settings))
    rows = paired.scans.query("atlas == 'tt' and subject > 'synthetic-00030' and dead_regions == 0")
    series, random = [paired.series(scan) for scan in rows["scan"]], np.random.default_rng(0)
    series[0][:, [3, 4, 50]] = 0
    series[1] = random.normal(size=series[1].shape)
    series[2] = series[2][:, random.permutation(97)]
    series[3] = series[3][:25]
    series[4][:, 40:] = 0
    table = pd.DataFrame(
        {"subject": [f"s{at:02d}" for at in range(len(rows))], "age": rows["age"].to_numpy()}
    )
    lab = parcelle.ingest(
        series, folder / "lab", atlas="tt", phenotypes=table, subjects=list(table["subject"])
    )
    return SimpleNamespace(paired=paired, model=model, series=series, lab=lab)


def test_the_command_fills_dead_regions_keeps_what_was_measured_and_lists_what_it_leaves_out(
    made, tmp_path, capsys
):
    assert (
        main(["restore", "restorer", "--data", str(made.lab.location), "--out", str(tmp_path / "out")]) == 0
    )
    said, restored = capsys.readouterr().out, parcelle.Corpus(tmp_path / "out")
    scans, before = restored.scans, made.lab.scans.drop(index=[1, 2, 3, 4]).reset_index(drop=True)
    pd.testing.assert_frame_equal(scans[before.columns], before)
    for scan in scans["scan"]:
        old, new = made.lab.matrix(scan), restored.matrix(scan)
        np.testing.assert_array_equal(new[np.isfinite(old)], old[np.isfinite(old)])
        assert np.linalg.eigvalsh(new).min() > -1e-3
    assert (scans["expected_error"] > 0).tolist() == [True] + [False] * (len(scans) - 1)
    assert "3 dead regions in 1 scan filled in" in said
    for scan, reason in zip(
        made.lab.scans["scan"][1:], ["noise", "order", "30 volumes", "half"], strict=False
    ):
        assert reason in next(line for line in said.splitlines() if line.startswith(f"Left out {scan}"))


def test_measured_scans_are_not_added_to_a_restored_corpus(made, tmp_path):
    parcelle.restore(made.model, made.lab, tmp_path / "out")
    with pytest.raises(ParcelleError, match="is restored"):
        parcelle.ingest(made.series[5:6], tmp_path / "out", atlas="tt", subjects=["new"])


def test_arrays_give_what_the_command_gives(made, tmp_path):
    corpus = parcelle.restore(made.model, made.lab, tmp_path / "out", shrink=True, atlas="aal")
    matrices, table = made.model.restore(made.series, "tt", shrink=True, to="aal")
    left_out = table["reason"].notna().to_numpy()
    assert left_out.nonzero()[0].tolist() == [1, 2, 3, 4] and np.isnan(matrices[left_out]).all()
    np.testing.assert_allclose(
        matrices[~left_out], [corpus.matrix(each) for each in corpus.scans["scan"]], atol=2e-3
    )
    # They pass as Pearson matrices, with NaN for the regions that stay missing.
    assert made.model.restore(matrices[~left_out], "aal")[1]["reason"].isna().all()
    np.testing.assert_allclose(table["expected_error"][~left_out], corpus.scans["expected_error"], rtol=0.01)


def test_a_recording_on_two_atlases_is_restored_once_and_a_file_can_give_the_atlas(made, tmp_path):
    pd.DataFrame(built_in("aal").centres[:90], columns=list("xyz")).to_csv(tmp_path / "mine.csv", index=False)
    few = "subject > 'synthetic-00040'"
    mine = parcelle.restore(
        made.model, made.paired, tmp_path / "a", atlas="mine", geometry=tmp_path / "mine.csv", where=few
    )
    assert (len(mine.scans), mine.atlases["mine"].regions) == (8, 90)
    assert (
        parcelle.restore(made.model, made.paired, tmp_path / "b", atlas="ho", where=few).restored.carried_from
        == []
    )


def test_paired_scans_carry_better_than_geometry_and_an_export_leaves_them_behind(made, tmp_path):
    parcelle.export_model("restorer", tmp_path / "shared")
    shared = parcelle.load(tmp_path / "shared")
    assert not any(each.arrays for each in shared.backbone.preprocessors.values())
    assert all(test["verdict"] == "passed" for test in shared.facts["membership"])
    rows = made.paired.scans.query("subject > 'synthetic-00030'").sort_values("subject")
    source, truth = (
        [made.paired.matrix(scan) for scan in rows["scan"][rows["atlas"] == name]] for name in ("tt", "ho")
    )
    paired, by_geometry = (
        np.nanmean((each.restore(source, "tt", to="ho")[0] - truth) ** 2) for each in (made.model, shared)
    )
    assert paired < by_geometry


@pytest.mark.parametrize(("auc", "kept"), [(0.5, True), (0.9, False), (None, False)])
def test_an_export_keeps_the_networks_only_if_they_pass_and_always_their_linear_start(made, auc, kept):
    model = copy.deepcopy(made.model)
    (own := model.backbone.objective.encoder.tasks["fill"]).amounts.weight.data.fill_(0.1)
    tests = [Membership("weights", "tt", 0.5, 50, 50), Membership("weights", "ho", auc, 50, 50)]
    shared = prepare_export(model, tests, False, False).backbone.objective.encoder.tasks["fill"]
    assert shared.trained is kept
    assert own.start.amounts.any() and shared.start.amounts.equal(own.start.amounts)


@pytest.fixture(scope="module")
def restored(made, tmp_path_factory):
    out = tmp_path_factory.mktemp("restored") / "corpus"
    return parcelle.restore(made.model, made.paired, out, shrink=True, atlas="aal")


def test_reports_say_that_it_is_restored(restored, tmp_path, capsys):
    main(["inspect", str(restored.location), "--out", str(tmp_path / "inspected")])
    assert "shrunk towards their site's mean" in capsys.readouterr().out
    parcelle.finetune("synthetic", None, restored, tmp_path / "tuned", QUICK)
    assert (tmp_path / "inspected/inspection.html").read_text().count(
        "was restored by the model restorer/1"
    ) == 1
    # At the top, and in the methods.
    assert (tmp_path / "tuned/report.html").read_text().count("was restored by the model restorer/1") == 2


def test_its_people_are_recognised_under_other_ids_and_on_another_atlas(made, restored, tmp_path):
    renamed = edited(
        made.paired,
        tmp_path / "renamed",
        lambda index: index.assign(cohort="other", subject="x" + index["subject"]),
    )
    assert groups(select([restored, renamed])).count == 48
    other = parcelle.restore(made.model, renamed, tmp_path / "out", shrink=True, atlas="aal")
    assert len(made.model.recognition(select(other)).scanned()[0]) == 30


@pytest.mark.parametrize(
    "use",
    [
        lambda made, corpus, out: parcelle.pretrain("default", corpus, "on-estimates"),
        lambda made, corpus, out: parcelle.restore(made.model, corpus, out),
        lambda made, corpus, out: parcelle.sweep("restoration", made.paired, out, eval_data=corpus),
    ],
    ids=["pretrain", "restore", "score"],
)
def test_estimates_are_never_taken_as_measurements(made, restored, tmp_path, use):
    with pytest.raises(ParcelleError, match="is restored"):
        use(made, restored, tmp_path / "out")


def test_mistakes_name_their_cure_and_write_nothing(made, cohort, placed_model, tmp_path):
    with pytest.raises(ParcelleError, match="pretrain restorer"):
        parcelle.restore(placed_model.version, made.lab, tmp_path / "out")
    with pytest.raises(ParcelleError, match="--geometry"):
        parcelle.restore(made.model, cohort, tmp_path / "out", atlas="ho")
    with pytest.raises(ParcelleError, match="Ingest the series"):
        made.model.restore([np.corrcoef(made.series[5].T)], "tt", shrink=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_cluster_trains_and_restores_as_one_machine_does(
    made, cohort, large_cohort, tmp_path, request, caplog
):
    settings = [*SMALL[:-1], "train.epochs=1", "data.validation=0.3"]
    alone = parcelle.load(parcelle.pretrain("restorer", cohort, "restorer-alone", [*settings, SMALL[-1]]))
    here = parcelle.restore(made.model, large_cohort, tmp_path / "here", shrink=True)
    request.getfixturevalue("ray_address")
    shared = parcelle.load(
        parcelle.pretrain("restorer", cohort, "restorer-shared", [*settings, "cluster.workers=2"])
    )
    assert shared.facts["validation_loss"] == pytest.approx(alone.facts["validation_loss"], rel=1e-3)
    with caplog.at_level("INFO"):
        there = parcelle.restore(made.model, large_cohort, tmp_path / "there", shrink=True)
    assert "Restoring, in parts" in caplog.text
    pd.testing.assert_frame_equal(there.scans, here.scans, atol=1e-4)
