"""Pipelines' folders, as they are."""

import json
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat, savemat

from parcelle.core.errors import ParcelleError
from parcelle.readers.find.pipelines import name_of
from parcelle.workflows.ingest import ingest

NAMES = list("abcdefghijkl")


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("MaxMun_a_0051318_rois_cc200.1D", {"subject": "0051318", "atlas": "cc200"}),
        ("sub-044/timeseries_aal.csv", {"subject": "sub-044", "atlas": "aal"}),
        ("cc200/50003.npy", {"subject": "50003", "atlas": "cc200"}),
        ("100307/Schaefer_400/ts.txt", {"subject": "100307", "atlas": "schaefer400"}),
        ("002_S_0295_visit2_AAL.txt", {"subject": "002_S_0295", "visit": "2", "atlas": "aal"}),
        ("S2_Results/ROISignals_FunImgARCW/ROISignals_Sub_001.mat", {"subject": "Sub_001", "visit": "2"}),
        (
            "sfnwmrda0010001_session_1_rest_2_cc200_TCs.1D",
            {"subject": "0010001", "visit": "1", "run": "2", "atlas": "cc200"},
        ),
        (
            "sub-1/ses-b/sub-1_task-motion_run-2_atlas-AAL_space-MNI_reg-36P_desc-Mean_timeseries.1D",
            {"subject": "sub-1", "visit": "b", "task": "motion", "run": "2", "atlas": "AAL"},
        ),
        ("sub-1_atlas-A_desc-motionCorrected_timeseries.tsv", {"subject": "sub-1", "atlas": "A"}),
        (
            "p7_Schaefer2018_200Parcels_17Networks_ts.csv",
            {"subject": "p7", "atlas": "schaefer2018200parcels17networks"},
        ),
        (
            "sub-1_atlas-MIST_desc-64dimensions_timeseries.tsv",
            {"subject": "sub-1", "atlas": "MIST64dimensions"},
        ),
        ("100307/tfMRI_WM_RL/aal.txt", {"subject": "100307", "task": "WM", "atlas": "aal"}),
        (
            "HCA6002_V1_MR/MNINonLinear/Results/rfMRI_REST2_AP/ts.txt",
            {"subject": "HCA6002", "visit": "V1", "task": "REST", "run": "2"},
        ),
    ],
)
def test_usual_names_are_understood(path, fields):
    assert name_of(PurePosixPath("study", path)).fields == fields


def test_xcp_d_gives_one_scan_for_each_run_and_atlas(series, save, run):
    runs = {number: pd.DataFrame(series(), columns=NAMES) for number in ("_run-1", "_run-2")}
    for number, table in (runs | {"": pd.concat(runs.values())}).items():
        stem = f"sub-01/ses-a/func/sub-01_ses-a_task-rest{number}"
        for atlas in ("Fine", "Tian"):
            save(f"{stem}_space-fsLR_seg-{atlas}_stat-mean_timeseries.tsv", table)
            save(f"{stem}_space-fsLR_seg-{atlas}_stat-mean_timeseries.json", '{"RepetitionTime": 0.8}')
            save(f"{stem}_space-fsLR_seg-{atlas}_stat-pearsoncorrelation_relmat.tsv", table.corr("spearman"))
            save(f"{stem}_space-fsLR_seg-{atlas}_stat-coverage_bold.tsv", table[:1])
        for other in ("motion", "outliers", "design", "desc-confounds_timeseries", "desc-linc_qc"):
            save(f"{stem}_{other}.tsv", table)
    save("atlases/atlas-Fine/atlas-Fine_dseg.tsv", "index\tlabel\n1\ta\n")
    save("sub-01/ses-a/func/._sub-01_seg-Tian_timeseries.tsv", b"\0")
    save("participants.tsv", "participant_id\tage\nsub-01\t31\n")
    save("dataset_description.json", json.dumps({"GeneratedBy": [{"Name": "XCP-D"}]}))
    corpus = run()
    scans = corpus.scans
    assert scans[["run", "atlas"]].values.tolist() == [[r, a] for r in "12" for a in ("Fine", "Tian")]
    assert scans["acquisition"].nunique() == 2
    assert scans[["visit", "task", "tr", "age", "pipeline"]].drop_duplicates().values.tolist() == [
        ["a", "rest", 0.8, 31, "XCP-D"]
    ]
    assert_allclose(corpus.matrix(scans["scan"][2]), runs["_run-2"].corr(), atol=1e-6)
    assert set(run(atlas="tian").scans["atlas"]) == {"tian"}


def test_dpabi_gives_one_scan_for_each_subject(series, save, run, source):
    values, folder = series(), "Results/ROISignals_FunImgARCWF"
    for name, array in {
        "ROISignals": values,
        "ROICorrelation": np.eye(12),
        "ROICorrelation_FisherZ": np.eye(12),
        "ROI_CenterOfMass": values[:12, :3],
    }.items():
        savemat(save(f"{folder}/{name}_Sub_001.txt", array).with_suffix(".mat"), {name: array})
    save(f"{folder}/ROI_OrderKey_Sub_001.tsv", "Order\tLabel in Mask\n1\t1\n")
    save("RealignParameter/Sub_001/rp_a.txt", values[:, :6])
    save("TRInfo.tsv", "Subject ID\tTR\nSub_001\t2\n")
    with pytest.raises(ParcelleError, match="--atlas"):
        run()
    corpus = run(atlas="mine")
    assert corpus.scans["scan"].tolist() == ["Sub_001_mine"]
    assert_allclose(corpus.matrix("Sub_001_mine"), np.corrcoef(values.T), atol=1e-6)


def test_a_series_wins_over_its_matrix_whatever_their_names(series, save, run):
    values = series()
    save("sub-01_a.npy", np.corrcoef(series().T)), save("sub-01_b.npy", values)
    assert_allclose(run(atlas="toy").matrix("sub-01_toy"), np.corrcoef(values.T), atol=1e-6)


@pytest.mark.parametrize("turned", [False, True])
def test_two_spellings_of_an_id_are_one_person_only_if_a_matrix_is_that_of_the_series(
    turned, series, save, run
):
    own, other = series(), series()
    for name, values in {"0090003_timeseries": own, "01_timeseries": other}.items():
        save(f"{name}.csv", values.T if turned else values)
    (
        save("90003_corr.csv", 0.8 * np.corrcoef(own.T) + 0.2 * np.eye(12)),
        save("1_corr.csv", np.corrcoef(series().T)),
    )
    corpus = run(pd.DataFrame({"subject": ["90003", "01", "1"], "age": [9, 8, 7]}), atlas="toy")
    assert corpus.scans[["subject", "age"]].values.tolist() == [["0090003", 9], ["01", 8], ["1", 7]]
    assert_allclose(corpus.matrix("0090003_toy"), np.corrcoef(own.T), atol=1e-6)


def test_a_person_without_a_scan_is_listed(series, save, run):
    save("sub-01/sub-01_seg-toy_timeseries.tsv", series()), save("sub-02/sub-02_motion.tsv", series())
    assert list(run().notes["skipped"]) == ["sub-02"]


def test_two_denoisings_of_a_recording_are_not_mixed(series, save, run):
    for denoising in ("simple", "scrubbing"):
        save(f"sub-01_seg-toy_desc-{denoising}_timeseries.tsv", series())
    with pytest.raises(ParcelleError, match="--include"):
        run()
    assert len(run(include="*desc-simple*").scans) == 1


def test_one_file_is_ingested_without_its_neighbours(series, save, tmp_path):
    save("sub-02_seg-toy_timeseries.tsv", series())
    corpus = ingest(save("sub-01_seg-toy_timeseries.tsv", series()), tmp_path / "corpus")
    assert corpus.scans["scan"].tolist() == ["sub-01_toy"]


def test_a_pattern_reads_other_names(series, save, run):
    for name in ("Leeds/p_1/first.csv", "Leeds/p_1/second.csv", "York/p_2/first.csv"):
        save(name, series())
    with pytest.raises(ParcelleError, match="--pattern"):
        run(atlas="toy")
    scans = run(atlas="toy", pattern="{site}/p_{subject}/{run}.csv").scans
    assert scans[["subject", "run", "site"]].values.tolist() == [
        ["1", "first", "Leeds"],
        ["1", "second", "Leeds"],
        ["2", "first", "York"],
    ]
    with pytest.raises(ParcelleError, match="Did you mean subject"):
        run(pattern="{subjet}.csv")


EVENTS = "onset\tduration\ttrial_type\n4\t30\t0back\n36\t2\tcue\n" + "".join(
    f"{t}\t2.5\t2back\n" for t in np.arange(50, 80, 2.5)
)


@pytest.mark.parametrize(("sidecar", "delay", "shift"), [({}, 0, 0), ({}, 6, 3), ({"DummyScans": 2}, 0, -2)])
def test_a_run_is_cut_into_its_blocks(sidecar, delay, shift, series, save, run):
    values = series(50)
    save("sub-01_task-wm_seg-toy_timeseries.tsv", values)
    save("sub-01_task-wm_seg-toy_timeseries.json", json.dumps(sidecar | {"RepetitionTime": 2}))
    save("task-wm_events.tsv", EVENTS)
    corpus = run(events=True, delay=delay)
    assert corpus.scans[["block", "trial_type"]].values.tolist() == [[1, "0back"], [3, "2back"]]
    for scan, start in zip(corpus.scans["scan"], (2 + shift, 25 + shift), strict=True):
        assert_allclose(corpus.matrix(scan), np.corrcoef(values[start : start + 15].T), atol=1e-6)
    assert run().scans["volumes"].tolist() == [50]


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [
        ({}, "--tr"),
        ({"RepetitionTime": 1}, "after its 50 volumes"),
        ({"RepetitionTime": 2, "NumberOfVolumesDiscardedByMotionScrubbing": 3}, "removed volumes"),
    ],
)
def test_a_run_that_keeps_no_time_with_its_events_is_not_cut(sidecar, message, series, save, run):
    save("sub-01_task-wm_seg-toy_timeseries.tsv", series(50))
    save("sub-01_task-wm_seg-toy_timeseries.json", json.dumps(sidecar))
    save("sub-01_task-wm_events.tsv", EVENTS)
    with pytest.raises(ParcelleError, match=message):
        run(events=True)


@pytest.mark.parametrize(
    ("folder", "scans", "first", "load"),
    [
        ("abide-cpac", 6, "*0050952_rois_cc200.1D", np.loadtxt),
        ("abide-dparsf", 3, "*0050952_rois_aal.1D", np.loadtxt),
        ("cni", 3, "sub-044/timeseries_aal.csv", lambda path: np.loadtxt(path, delimiter=",").T),
        ("matlab", 1, "*_timeseries.mat", lambda path: loadmat(path)["data"]),
        ("halfpipe", 1, "*_timeseries.tsv", np.loadtxt),
        ("giga-connectome", 2, "*run-01*_timeseries.tsv", lambda path: np.loadtxt(path, skiprows=1)),
    ],
)
def test_real_folders_need_no_options(folder, scans, first, load, shared, tmp_path):
    corpus = ingest(shared / "formats" / folder, tmp_path / "corpus")
    (file,) = (shared / "formats" / folder).rglob(first)
    assert len(corpus.scans) == scans
    assert_allclose(corpus.matrix(corpus.scans["scan"][0]), np.corrcoef(load(file).T), atol=1e-6)


def test_abide_as_published_matches_the_tidy_copy(shared, tmp_path):
    corpus = ingest(
        shared / "formats/abide-cpac", tmp_path / "corpus", shared / "formats/abide-phenotypes.csv"
    )
    assert_allclose(
        corpus.matrix("0050003_ho"), np.corrcoef(np.load(shared / "abide/ho/50003.npy").T), atol=0.006
    )
    people = corpus.scans.drop_duplicates("subject").set_index("subject")
    assert people["DX_GROUP"].to_dict() == {"0050952": 1, "0050003": 1, "0050030": 2}
    assert people["BMI"].isna().all()
