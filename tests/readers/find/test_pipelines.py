"""Each known pipeline's files, made to its layout."""

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

from parcelle.core.errors import ParcelleError
from parcelle.workflows.ingest import ingest

NAMES = [f"mine.{letter}" for letter in "abcdefghijkl"]
TISSUES = ["Grey Matter", "White Matter", "CSF"]


def assert_holds(corpus, expected):
    """`expected` has each scan's series, by its acquisition."""
    assert corpus.scans["acquisition"].tolist() == list(expected)
    for scan, values in zip(corpus.scans["scan"], expected.values(), strict=True):
        assert_allclose(corpus.matrix(scan), np.corrcoef(values.T), atol=1e-4)


def fisher(values, diagonal=np.nan):
    return np.arctanh(np.corrcoef(values.T) * (1 - np.eye(values.shape[1]))) + np.diag(
        [diagonal] * values.shape[1]
    )


def cells(items):
    array = np.empty((1, len(items)), dtype=object)
    for place, item in enumerate(items):
        array[0, place] = item
    return array


def conn_results(z):
    targets = np.concatenate([z, np.full((12, 3, *z.shape[2:]), 0.1)], axis=1)
    return {"Z": targets, "names": cells(NAMES), "names2": cells(NAMES + TISSUES), "DOF": 38.0}


def conn_series(values, **others):
    names = [*TISSUES, *NAMES, "networks.DMN"]
    columns = [np.ones((len(values), 5))] * 3 + [*values.T[..., None], values[:, :1] ** 2, values[:, :1] ** 3]
    return {"data": cells(columns), "names": cells([*names, "pulse"]), "source": cells(names)} | others


def test_conn_results_are_fisher_z_of_each_person_and_condition(series, save, run):
    expected = {}
    for condition in ("Condition001", "Condition002"):
        values = [series(white=True), series(white=True)]
        for number, own in enumerate(values, 1):
            expected[f"Subject00{number}_task-{condition}"] = own
            savemat(save(f"resultsROI_Subject00{number}_{condition}.mat", b""), conn_results(fisher(own)))
        group = conn_results(np.dstack([fisher(own) for own in values]))
        savemat(save(f"resultsROI_{condition}.mat", b""), group)
    assert_holds(corpus := run(atlas="toy"), dict(sorted(expected.items())))
    assert corpus.atlases["toy"].labels == tuple(NAMES)
    assert_holds(run(atlas="toy", include="resultsROI_Cond*", fisher_z=True), expected)
    for include in ("resultsROI_Cond*", "*Subject*"):
        scans = run(atlas="toy", include=include, subjects=["x", "y"]).scans
        assert sorted(scans["subject"]) == ["x", "x", "y", "y"]


def test_a_conn_project_gives_the_denoised_volumes_of_each_condition(series, save, run):
    values, weights = series(60), np.repeat([1.0, 0.0], 30)[:, None]
    for name, variables in {
        "data/ROI_Subject001_Session001": conn_series(series(60)),
        "data/COV_Subject001_Session001": {"data": cells([values]), "names": cells(["realignment"])},
        "results/preprocessing/DATA_Subject001_Condition001": {"V": 1.0},
        "results/preprocessing/ROI_Subject001_Condition000": conn_series(values),
        "results/preprocessing/ROI_Subject001_Condition001": conn_series(
            values, conditionweights=cells([weights])
        ),
        "results/firstlevel/RRC_01/resultsROI_Condition001": conn_results(fisher(series())),
        "results/firstlevel/RRC_01/resultsROI_Subject001_Condition001": conn_results(fisher(series())),
    }.items():
        savemat(save(f"conn_project01/{name}.mat", b""), variables)
    assert_holds(run(atlas="mine"), {"Subject001_task-Condition001": values[:30]})
    assert_holds(run(atlas="mine", include="*Condition000*"), {"Subject001": values})
    assert run(atlas="mine", include="resultsROI*").scans["subject"].tolist() == ["Subject001"]
    assert run(atlas="both").atlases["both"].labels == (*NAMES, "networks.DMN")


def test_conn_series_are_read_from_matlab_73(series, save, run):
    values = series()
    with h5py.File(save("ROI_Subject001_Condition000.mat", b""), "w", userblock_size=512) as file:
        for name, items in {
            "data": values.T[:, None],
            "names": [np.uint16([[ord(c)] for c in n]) for n in NAMES],
        }.items():
            refs = [
                [file.create_dataset(f"#refs#/{name}{at}", data=each).ref] for at, each in enumerate(items)
            ]
            file.create_dataset(name, data=refs, dtype=h5py.ref_dtype)
    assert_holds(run(atlas="toy"), {"Subject001": values})


def netcc(values, labels):
    def block(matrix):
        return "".join("\t".join(f"{value:12.4f}" for value in row) + "\n" for row in matrix)

    head = f"# {len(labels)}  # Number of network ROIs\n# 2  # Number of netcc matrices\n# WITH_ROI_LABELS\n"
    head += "".join(" \t".join(f"{label:{form}}" for label in labels) + "\n" for form in ("03d", "10d"))
    return f"{head}# CC\n{block(np.corrcoef(values.T))}# FZ\n{block(fisher(values, 4))}"


@pytest.mark.parametrize("with_series", [None, "bare", "labelled"])
def test_3dnetcorr_keeps_regions_in_place_when_a_scan_lacks_one(with_series, series, save, run):
    values = series()
    for subject, kept in {"s1": np.arange(12), "s2": np.delete(np.arange(12), 4)}.items():
        save(f"{subject}/corr_000.netcc", netcc(values[:, kept], kept + 1))
        save(f"{subject}/corr_000_INDIV/ROI_001.netts", values[None, :, 0])
        save(f"{subject}/dfile.r01.1D", values[:, :6])
        if with_series:
            rows = pd.DataFrame(values.T[kept], kept + 1)
            save(f"{subject}/corr_000.netts", rows, header=False, index=with_series == "labelled")
    corpus, expected = run(atlas="toy"), np.corrcoef(values.T)
    assert_allclose(corpus.matrix("s1_toy"), expected, atol=1e-4)
    expected[4] = expected[:, 4] = np.nan
    assert_allclose(corpus.matrix("s2_toy"), expected, atol=1e-4)
    assert corpus.scans["volumes"].notna().all() == bool(with_series)


def test_a_netcc_is_known_under_any_suffix_and_refused_if_cut_off(series, save, run):
    text = netcc(values := series(), range(1, 13))
    save("sub-01.txt", text)
    assert_holds(run(atlas="toy"), {"sub-01": values})
    save("sub-01.txt", "\n".join(text.split("\n")[:15]))
    with pytest.raises(ParcelleError, match="incomplete"):
        run(atlas="toy")


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("flat", [False, True])
def test_gretna_gives_one_scan_from_any_of_its_folders(flat, flag, series, save, run):
    values = series()
    save("GretnaSFCMatrixR/NodalIndex.txt", np.arange(12.0))
    for name, content in {
        "GretnaSFCMatrixZ/zrat01": fisher(values, 0),
        "GretnaSFCMatrixR/rrat01": np.corrcoef(values.T) - np.eye(12),
        "GretnaTimeCourse/rat01": values,
    }.items():
        save(f"{name.split('/')[1] if flat else name}.txt", content)
        if not (flat and "MatrixZ" in name):
            assert_holds(run(atlas="toy", fisher_z=flag), {"rat01": values})


def test_dual_regression_numbers_its_people_from_zero(series, save, run):
    values = [series(20, 25), series(20, 25)]
    for number, own in enumerate(values):
        np.savetxt(save(f"dr_stage1_subject0000{number}.txt", b""), own, delimiter="  ", newline="  \n")
    save("netmats1.txt", np.ones((2, 625))), save("design.mat", "/NumWaves 2\n")
    assert_holds(run(atlas="ica"), {"subject00000": values[0], "subject00001": values[1]})
    people = save("order.csv", "participant_id,session\n17,a\n17,b\n")
    assert_holds(run(atlas="ica", subjects=people), {"17_ses-a": values[0], "17_ses-b": values[1]})
    with pytest.raises(ParcelleError, match="lists 3 people, but the source has 2"):
        run(atlas="ica", subjects=[1, 2, 3])


@pytest.mark.parametrize(
    ("own", "matrix"),
    [
        ("stat-mean_timeseries", "stat-pearsoncorrelation_relmat"),
        ("timeseries", "measure-pearsoncorrelation_conmat"),
    ],
)
@pytest.mark.parametrize("joined", ["", "_dir-AP"])
def test_xcp_d_runs_are_not_counted_again_when_joined(own, matrix, joined, series, save, run):
    runs = {f"sub-01_task-rest_run-{number}_dir-AP": series() for number in "12"}
    for name, values in runs.items():
        save(f"{name}_atlas-toy_{own}.tsv", values)
    save(f"sub-01_task-rest{joined}_atlas-toy_{matrix}.tsv", np.corrcoef(np.vstack(list(runs.values())).T))
    assert_holds(run(), runs)


@pytest.mark.parametrize("interpolated", [False, True])
@pytest.mark.parametrize("quality", ["tsv", "csv"])
def test_xcp_d_censoring_and_motion_are_taken_from_the_run(interpolated, quality, series, save, run):
    values, censored, stem = series(), np.arange(40) % 7 == 3, "sub-01_task-rest_run-1"
    name = f"{stem}_space-fsLR_seg-toy_stat-mean_timeseries.tsv"
    save(name, values if interpolated else values[~censored])
    save(
        f"{stem}_outliers.tsv",
        pd.DataFrame({"framewise_displacement": censored * 1, "exact_9": np.arange(40) % 2}),
    )
    save("sub-01_task-rest_outliers.tsv", pd.DataFrame({"framewise_displacement": [1] * 80}))
    save(
        f"{stem}_space-fsLR_den-91k_desc-linc_qc.{quality}",
        pd.DataFrame({"sub": ["01"], "mean_fd": 0.21, "mean_fd_post_censoring": 0.1}),
    )
    assert_holds(corpus := run(), {stem: values[~censored]})
    assert corpus.scans["motion"].tolist() == [0.21]
    save(name, values[:38])
    with pytest.raises(ParcelleError, match=r"outliers\.tsv lists 40"):
        run()


@pytest.mark.parametrize("dropped", [0, 3, 5])
@pytest.mark.parametrize("given", ["folder", "file", "table"])
def test_volumes_that_are_not_steady_are_left_out_once(given, dropped, series, save, source, tmp_path):
    values = series() + 1000
    values[:3] *= 1.2
    file = save("sub-01_task-rest_atlas-toy_timeseries.tsv", values[dropped:])
    confounds = pd.DataFrame(np.eye(40, 3)).add_prefix("non_steady_state_outlier0")
    confounds["framewise_displacement"] = [np.nan] + [0.25] * 39
    save("sub-01_task-rest_desc-confounds_timeseries.tsv", confounds, na_rep="n/a")
    sources = {
        "folder": source,
        "file": file,
        "table": save("scans.tsv", f"path\tsubject\ttask\n{file.name}\tsub-01\trest\n"),
    }
    assert_holds(
        corpus := ingest(sources[given], tmp_path / "corpus"), {"sub-01_task-rest": values[max(dropped, 3) :]}
    )
    assert corpus.scans["motion"].tolist() == [0.25]


def test_blocks_are_cut_only_once_the_dropped_volumes_are_known(series, save, run):
    save("sub-01_task-wm_atlas-toy_timeseries.tsv", (values := series())[4:])
    save("sub-01_task-wm_events.tsv", "onset\tduration\n10\t20\n")
    save("sub-01_task-wm_desc-confounds_timeseries.tsv", pd.DataFrame({"framewise_displacement": [0.1] * 40}))
    with pytest.raises(ParcelleError, match="DummyScans"):
        run(events=True, tr=1.0)
    save("sub-01_task-wm_atlas-toy_timeseries.json", '{"DummyScans": 4}')
    assert_holds(run(events=True, tr=1.0), {"sub-01_task-wm_block-1": values[10:30]})


def test_blocks_of_an_xcp_d_run_allow_for_its_dummy_and_interpolated_volumes(series, save, run):
    save("sub-01_task-wm_seg-toy_stat-mean_timeseries.tsv", values := series())
    save("sub-01_task-wm_events.tsv", "onset\tduration\n10\t20\n")
    save("sub-01_task-wm_desc-linc_qc.tsv", "mean_fd\tnum_dummy_volumes\n0.1\t4\n")
    save("sub-01_task-wm_outliers.tsv", pd.DataFrame({"framewise_displacement": (np.arange(40) == 6) * 1}))
    assert_holds(run(events=True, tr=1.0), {"sub-01_task-wm_block-1": values[7:26]})


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\t", ";").replace(".", ","),
        lambda text: "Confounds, June\n" + text.replace("\n", "\n\t\n"),
        lambda text: text.replace("_", " ").title().encode("utf-16"),
    ],
)
def test_confounds_that_a_spreadsheet_saved_flag_the_same_volumes(resave, series, save, run):
    save("sub-01_atlas-toy_timeseries.tsv", values := series())
    text = "framewise_displacement\tnon_steady_state_outlier00\n\t1\n" + "0.5\t0\n" * 39
    save("sub-01_desc-confounds_timeseries.TSV", resave(text))
    assert_holds(corpus := run(), {"sub-01": values[1:]})
    assert corpus.scans["motion"].tolist() == [0.5]


@pytest.mark.parametrize(
    "path",
    [
        "{0}_rfMRI_REST1_{1}.txt",
        "rfMRI_REST1_{1}_{0}_Atlas_MSMAll_hp2000_clean.txt",
        "{0}/REST1_{1}.txt",
        "{0}/MNINonLinear/Results/rfMRI_REST1_{1}/rfMRI_REST1_{1}_Atlas_MSMAll_hp2000_clean_timeseries.txt",
    ],
)
def test_hcp_s_runs_belong_to_their_person(path, series, save, run):
    expected = {}
    for subject in ("900101", "900202"):
        for way in ("LR", "RL"):
            save(path.format(subject, way), values := series())
            expected[f"{subject}_task-REST_run-1_dir-{way}"] = values
    corpus = run(atlas="toy")
    assert_holds(corpus, {name: expected.pop(name) for name in corpus.scans["acquisition"]})
    assert not expected and set(corpus.scans["subject"]) == {"900101", "900202"}


@pytest.mark.parametrize("hdf5", [False, True])
def test_abcd_s_motion_mask_censors_its_series(hdf5, series, save, run):
    values, motion, stem = series(), np.arange(40) % 8 / 20, "sub-01_ses-1_task-rest"
    save(f"{stem}_bold_atlas-toy_desc-filtered_timeseries.tsv", values)
    masks = [
        {"FD_threshold": [[at / 100]], "frame_removal": 1.0 * (motion > at / 100)[:, None]}
        for at in range(51)
    ]
    file = save(f"{stem}_desc-filtered_motion_mask.mat", b"")
    if hdf5:
        with h5py.File(file, "w", userblock_size=512) as stored:
            for at, mask in enumerate(masks):
                stored.create_group(f"#refs#/{at}").update(mask)
            stored.create_dataset(
                "motion_data", data=[[stored[f"#refs#/{at}"].ref] for at in range(51)], dtype=h5py.ref_dtype
            )
    else:
        savemat(file, {"motion_data": cells(masks)})
    assert_holds(corpus := run(), {stem: values[motion <= 0.3]})
    assert "over 0.3 mm" in corpus.scans["censoring"][0]
    file.write_bytes(b"MATLAB 5.0")
    with pytest.raises(ParcelleError, match=r"motion_mask\.mat: It is truncated"):
        run()


def test_a_series_with_fewer_rows_than_its_list_of_outliers_was_cut_off(series, save, run):
    save("sub-01_task-rest_seg-toy_stat-mean_timeseries.tsv", series()[:30])
    save("sub-01_task-rest_outliers.tsv", pd.DataFrame({"framewise_displacement": [0] * 40}))
    with pytest.raises(ParcelleError, match="cut off"):
        run()
