"""Each kind of file gives NumPy's correlations."""

import os
import pickle
import struct

import h5py
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from numpy.testing import assert_allclose
from scipy.io import savemat

from parcelle.core.errors import ParcelleError
from parcelle.readers.formats.files import read_file
from parcelle.readers.formats.grid import MAX_FILE_BYTES
from parcelle.readers.formats.matrices import pearson_of
from tests.support.fmriprep import zero_pixdim

NAMES = [f"Left {letter}, part" for letter in "ABCDEFGHIJKL"]


def only_matrix(corpus):
    (scan,) = corpus.scans["scan"]
    return corpus.matrix(scan)


def bare(values, separator=",", **options):
    return pd.DataFrame(values).to_csv(sep=separator, header=False, index=False, **options)


def named(values, **options):
    return pd.DataFrame(values, columns=NAMES).to_csv(**{"index": False} | options)


TEXTS = {
    "bare": bare,
    "tabs": lambda x: bare(x, "\t"),
    "aligned with spaces": lambda x: "\n".join("".join(f"{v:18.8e}" for v in row) for row in x),
    "semicolons and decimal commas": lambda x: bare(x, ";", decimal=","),
    "tabs and decimal commas": lambda x: bare(x, "\t", decimal=","),
    "quoted decimal commas": lambda x: bare(x, decimal=","),
    "spaces after commas": lambda x: bare(x).replace(",", ", "),
    "spare separators": lambda x: bare(x).replace("\n", ",\n") + ",,,,,,,,,,,,\n",
    "Windows": lambda x: "\ufeff" + named(x).replace("\n", "\r\n"),
    "empty lines": lambda x: "\n" + named(x).replace("\n", "\n\n"),
    "title and note": lambda x: "Study 12, June\n,,,,,,,,,,,\n" + named(x) + "Exported by the lab\n",
    "units": lambda x: named(x).replace("\n", "\n" + ",".join(["a.u."] * 12) + "\n", 1),
    "numbered regions and volumes": lambda x: pd.DataFrame(x, columns=range(3, 27, 2)).to_csv(
        index_label="Volume"
    ),
    "a separator in a label": lambda x: pd.DataFrame(x.T, [f"{n}; left" for n in "abcdefghijkl"]).to_csv(),
    "comments": lambda x: "# made by a script\n" + bare(x) + "# end\n",
    "header that counts": lambda x: pd.DataFrame(x).to_csv(index=False),
    "pandas' index": lambda x: pd.DataFrame(x).to_csv(),
    "index without a header": lambda x: pd.DataFrame(x).to_csv(header=False),
    "names and index": lambda x: named(x, index=True),
    "time column": lambda x: pd.DataFrame(x, 0.72 * np.arange(len(x)), NAMES).to_csv(index_label="Time (s)"),
    "R's table": lambda x: named(x, index=True, index_label=False, sep=" "),
    "C-PAC": lambda x: "\t".join(f"#{n + 1}" for n in range(12)) + "\n" + bare(x, "\t"),
    "savetxt's header": lambda x: "# " + ",".join("abcdefghijkl") + "\n" + bare(x),
    "3dROIstats": lambda x: (
        pd.DataFrame(
            x,
            pd.MultiIndex.from_product(
                [["f.nii"], [f"{t}[?]" for t in range(len(x))]], names=["File", "Sub-brick"]
            ),
        )
        .add_prefix("Mean_")
        .to_csv(sep="\t")
    ),
    "regions in rows": lambda x: pd.DataFrame(x.T, NAMES).to_csv(),
    "regions in rows, no header": lambda x: pd.DataFrame(x.T, NAMES).to_csv(header=False),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_in_any_form_gives_the_same_series(form, series, save, run):
    values = series()
    save("sub-01.csv", TEXTS[form](values))
    corpus = run(atlas="toy")
    assert_allclose(only_matrix(corpus), np.corrcoef(values.T), atol=1e-6)
    assert corpus.scans["volumes"].tolist() == [40]


@pytest.mark.parametrize(
    ("separator", "group", "mark"), [(",", ",", "."), (";", ".", ","), ("\t", " ", ","), (";", "'", ".")]
)
def test_thousands_marks_are_read(separator, group, mark, series, save):
    values = np.round(series() * 100 + 1000, 3)
    cells = pd.DataFrame(values).map(
        lambda value: f"{value:,.3f}".translate({ord(","): group, ord("."): mark})
    )
    assert_allclose(read_file(save("a.csv", bare(cells, separator))).values, values)


def test_a_mark_that_may_as_well_group_thousands_is_not_guessed(series, save):
    cells = pd.DataFrame(series() * 100 + 1000).map("{:,.0f}".format)
    with pytest.raises(ParcelleError, match="may be a decimal mark or group thousands"):
        read_file(save("a.tsv", bare(cells, "\t")))


def test_a_matrix_is_labelled_by_its_names_and_not_by_numbered_parcels(series, save, run):
    numbered = [f"Parcel_{number}" for number in range(1, 13)]
    save("sub-01.csv", pd.DataFrame(np.corrcoef(series().T), NAMES, numbered).to_csv())
    assert run(atlas="toy").atlases["toy"].labels == tuple(NAMES)


def test_whole_numbers_are_not_taken_for_labels(series, save):
    values = np.round(series() * 1000 + 10_000).astype(int)
    assert read_file(save("a.csv", bare(values))).values.shape == (40, 12)


@pytest.mark.parametrize("place", [0, 5, 11])
@pytest.mark.parametrize(
    ("filler", "spelling"), [(np.nan, "n/a"), (np.nan, ""), (np.nan, "NaN"), (0, ""), (7.3, "")]
)
@pytest.mark.parametrize("write", [bare, named, lambda x, **options: bare(x.T, **options)])
def test_a_region_without_signal_is_masked_and_counted(place, filler, spelling, write, series, save, run):
    values = series()
    expected = np.corrcoef(values.T)
    values[:, place], expected[place], expected[:, place] = filler, np.nan, np.nan
    save("sub-01.csv", write(values, na_rep=spelling))
    corpus = run(atlas="toy12")
    assert_allclose(only_matrix(corpus), expected, atol=1e-6)
    assert corpus.scans["dead_regions"].tolist() == [1]


def test_censored_volumes_are_left_out(series, save, run):
    values = series()
    values[[0, 17, 39]] = np.nan
    save("sub-01.tsv", bare(values, "\t", na_rep="n/a"))
    assert_allclose(
        only_matrix(run(atlas="toy")), np.corrcoef(np.delete(values, [0, 17, 39], 0).T), atol=1e-6
    )


MATRICES = {
    "bare": bare,
    "header": named,
    "header and label column": lambda r: pd.DataFrame(r, NAMES, NAMES).to_csv(index_label="Node"),
    "label column": lambda r: pd.DataFrame(r, NAMES).to_csv(header=False),
    "numbered": lambda r: pd.DataFrame(r).to_csv(),
    "rows in another order": lambda r: pd.DataFrame(r, NAMES, NAMES).iloc[::-1].to_csv(),
    "zero diagonal": lambda r: bare(r - np.diag(np.diag(r))),
    "zero diagonal, but for rounding": lambda r: bare(r - np.diag(np.diag(r) + 2e-16 * (np.arange(12) % 2))),
    "empty diagonal": lambda r: bare(r + np.diag([np.nan] * 12)),
    "upper triangle": lambda r: bare(np.triu(r, 1)),
    "lower triangle": lambda r: bare(np.where(np.tri(12), r, np.nan)),
    "empty rows": lambda r: bare(r).replace("\n", "\n,,,,,,,,,,,\n", 3),
}


@pytest.mark.parametrize("form", MATRICES)
def test_a_matrix_in_any_form_gives_the_same_values(form, series, save, run):
    matrix = np.corrcoef(series().T)
    save("sub-01.csv", MATRICES[form](matrix))
    corpus = run(atlas="toy")
    assert_allclose(only_matrix(corpus), matrix, atol=1e-6)
    assert corpus.series("sub-01_toy") is None


@pytest.mark.parametrize("place", [0, 4, 11])
@pytest.mark.parametrize(("row", "diagonal"), [(0, 1), (0, 0), (np.nan, 1), (np.nan, np.nan)])
def test_a_dead_row_of_a_matrix_is_masked(place, row, diagonal, series, save, run):
    matrix = np.corrcoef(series().T)
    expected = matrix.copy()
    matrix[place], matrix[:, place], matrix[place, place] = row, row, diagonal
    expected[place], expected[:, place] = np.nan, np.nan
    save("sub-01.csv", bare(matrix))
    corpus = run(atlas="toy12")
    assert_allclose(only_matrix(corpus), expected, atol=1e-6)
    assert corpus.scans["dead_regions"].tolist() == [1]


def fisher(matrix, diagonal):
    return np.arctanh(matrix - np.diag(np.diag(matrix))) + np.diag([diagonal] * len(matrix))


@pytest.mark.parametrize(("diagonal", "strongest"), [(np.inf, 0.5), (18.7, 0.5), (0, 0.95), (np.nan, 0.95)])
def test_fisher_z_is_converted_when_declared_and_otherwise_refused(diagonal, strongest, series, save, run):
    matrix = np.clip(np.corrcoef(series().T), -0.5, 0.5) + np.eye(12) / 2
    matrix[0, 1] = matrix[1, 0] = strongest
    save("sub-01.csv", fisher(matrix, diagonal))
    with pytest.raises(ParcelleError, match=r"sub-01\.csv.*--fisher-z"):
        run(atlas="toy")
    assert_allclose(only_matrix(run(atlas="toy", fisher_z=True)), matrix, atol=1e-6)


@pytest.mark.parametrize("flag", [False, True])
def test_fisher_z_in_the_name_is_converted_once(flag, series, save, run):
    matrix = np.corrcoef(series().T)
    save("ROICorrelation_FisherZ_Sub_001.txt", fisher(matrix, np.inf))
    assert_allclose(only_matrix(run(atlas="toy", fisher_z=flag)), matrix, atol=1e-6)


def test_fisher_z_of_a_rounded_diagonal_is_read(series, save, run):
    matrix = np.corrcoef(series().T)
    save("sub-01.npy", fisher(matrix, 0) + np.diag([np.inf, 18.7, np.nan, 0] * 3))
    assert_allclose(only_matrix(run(atlas="toy", fisher_z=True)), matrix, atol=1e-6)


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ("p1_r", "p1_z"),
        ("p1_corr", "p1_zcorr"),
        ("r/p1", "z/p1"),
        ("p1_r_matrix", "p1_z_matrix"),
        ("p1_fc", "p1_zFC"),
    ],
)
def test_a_persons_series_r_and_z_are_one_scan(names, flag, series, save, run):
    matrix = np.corrcoef((values := series()).T)
    for name, content in (
        (names[1], fisher(matrix, 0)),
        (names[0], matrix - np.eye(12)),
        ("p1_timeseries", values),
    ):
        save(f"{name}.csv", content)
        assert_allclose(only_matrix(run(atlas="toy", fisher_z=flag)), matrix, atol=1e-6)


def test_an_array_in_memory_is_told_to_be_a_matrix_or_a_series(series):
    matrix = np.corrcoef(series().T)
    assert_allclose(pearson_of(np.triu(matrix))[0], matrix - np.eye(12), atol=1e-12)
    assert_allclose(pearson_of(fisher(matrix, np.inf), fisher_z=True)[0], matrix - np.eye(12), atol=1e-12)
    assert pearson_of(series(12, 12)) is None
    with pytest.raises(ParcelleError, match="covariance"):
        pearson_of(np.cov(series().T) / 100)


def test_correlations_are_not_converted_as_if_they_were_fisher_z(series, save, run):
    save("sub-01.csv", np.corrcoef(series().T))
    with pytest.raises(ParcelleError, match="looks like r"):
        run(atlas="toy", fisher_z=True)


def test_weak_fisher_z_beside_strong_is_not_kept_as_r(series, save, run):
    weak = fisher(np.corrcoef(series().T) / 2, 0)
    save("sub-01.csv", weak), save("sub-02.csv", weak * 9)
    with pytest.raises(ParcelleError, match=r"sub-01\.csv: Other matrices"):
        run(atlas="toy", skip_invalid=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: np.cov(x.T) * 1e-3, "covariance"),
        (lambda x: np.corrcoef(x.T)[:9], "truncated"),
        (lambda x: (np.corrcoef(x.T) - np.eye(12))[:9], "truncated"),
        (lambda x: np.corrcoef(x.T) + np.tri(12, k=-1) / 10, "not symmetric"),
        (lambda x: np.where(np.corrcoef(x.T) > 0, np.corrcoef(x.T), np.nan), "threshold"),
        (lambda x: np.column_stack([x[:12, 0], np.corrcoef(x.T)]), "stray row or column"),
        (lambda x: bare(x).replace(repr(float(x[6, 0])), "#DIV/0!"), "Line 7 has '#DIV/0!'"),
        (lambda x: pd.DataFrame(x.T, [*NAMES[:-1], "Total"]).to_csv(), "Total is no region"),
        (lambda x: x[:8], "8 volumes"),
        (lambda x: x * 0, "signal in 0 regions|values for 0 regions"),
        (lambda x: bare(x)[:-90], "Line 40 has"),
        (lambda x: bare(x).replace(repr(float(x[6, 3])), "oops"), "Line 7 has 'oops'"),
        (lambda x: "a,b,c,d,e,f,g,h,i,j,k\n" + bare(x), "header has 11 names"),
        (lambda x: named(x).replace(repr(float(x[20, 0])), "oops"), "Line 22 has 'oops'"),
        (lambda x: "\n".join(row.replace(",", " au,", 1) for row in bare(x).split()), "Line 1 has '.* au'"),
        (lambda x: fisher(np.corrcoef(x.T), 0) * 15, "z statistics"),
        (lambda x: np.column_stack([*np.triu_indices(12, 1), x.ravel()[:66]]), "a connection on each line"),
        (lambda x: named(x[:0]), "no rows of numbers"),
        (lambda x: bytes(range(256)) * 4, "UTF-8"),
    ],
)
def test_what_is_no_scan_is_refused_with_its_cause(damage, message, series, save, run):
    save("sub-01.csv", damage(series()))
    with pytest.raises(ParcelleError, match=message):
        run(atlas="toy12")


def test_matlab_gives_its_series_not_its_matrix(series, source, run):
    values = series()
    source.mkdir()
    variables = {"x": values, "r": np.eye(12), "TR": 2.0, "labels": np.array(NAMES, dtype=object)}
    savemat(source / "s01.mat", variables, do_compression=True)
    corpus = run(atlas="toy")
    assert_allclose(only_matrix(corpus), np.corrcoef(values.T), atol=1e-6)
    assert corpus.atlases["toy"].labels == tuple(NAMES)


def test_matlab_73_is_transposed_back(series, source):
    values = series()
    source.mkdir()
    with h5py.File(source / "a.mat", "w", userblock_size=512) as file:
        file["ROISignals"] = values.T
        cells = [file.create_dataset(f"#refs#/{n}", data=np.uint16([[ord(c)] for c in n])).ref for n in NAMES]
        file.create_dataset("names", data=[cells], dtype=h5py.ref_dtype)
    sheet = read_file(source / "a.mat")
    assert_allclose(sheet.values, values)
    assert sheet.columns.names == tuple(NAMES)


@pytest.mark.parametrize("suffix", [".mat", ".npz"])
def test_of_several_arrays_the_user_chooses(suffix, series, source, run):
    arrays = {"before": series(), "after": series()}
    source.mkdir()
    savemat(source / "s01.mat", arrays) if suffix == ".mat" else np.savez(source / "s01.npz", **arrays)
    with pytest.raises(ParcelleError, match="--variable"):
        run(atlas="toy")
    assert_allclose(
        only_matrix(run(atlas="toy", variable="after")), np.corrcoef(arrays["after"].T), atol=1e-6
    )


def test_cifti_gives_labels_and_repetition_time(series, source, run):
    cortex = (cifti2.BrainModelAxis.from_surface([vertex], 12, "CortexLeft") for vertex in range(12))
    parcels = cifti2.ParcelsAxis.from_brain_models(list(zip(NAMES, cortex, strict=True)))
    first, second = series(), np.corrcoef(series().T)
    source.mkdir()
    cifti2.Cifti2Image(first, (cifti2.SeriesAxis(0, 0.8, 40), parcels)).to_filename(
        source / "sub-1.ptseries.nii"
    )
    cifti2.Cifti2Image(second, (parcels, parcels)).to_filename(source / "sub-2.pconn.nii")
    zero_pixdim(source / "sub-1.ptseries.nii"), zero_pixdim(source / "sub-2.pconn.nii")
    corpus = run(atlas="toy")
    assert_allclose(corpus.matrix("sub-1_toy"), np.corrcoef(first.T), atol=1e-6)
    assert_allclose(corpus.matrix("sub-2_toy"), second, atol=1e-6)
    assert corpus.scans["tr"][0] == 0.8
    assert corpus.atlases["toy"].labels == tuple(NAMES)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_all_bad_files_are_listed_at_once_and_nothing_is_written_or_unpickled(series, save, run, tmp_path):
    trap = Trap(tmp_path / "sprung")
    good = save("sub-01.npy", series())
    bad = {
        "sub-02.npy": b"",
        "sub-03.npy": good.read_bytes()[:-50],
        "sub-04.npy": np.array([trap], dtype=object),
        "sub-05.npy": pickle.dumps(trap),
        "sub-06.pkl": pickle.dumps(trap),
        "sub-07.mat": b"MATLAB 5.0",
        "sub-08.ptseries.nii": b"not an image",
        "sub-09.npy": series(volumes=5),
        "sub-11.npy": np.zeros((0, 15)),
        "sub-10.npy": np.zeros((4, 12, 12)),
    }
    for name, content in bad.items():
        save(name, content)
    with pytest.raises(ParcelleError) as refusal:
        run(atlas="toy12")
    assert all(name in str(refusal.value) for name in bad)
    assert not (tmp_path / "corpus0").exists()

    corpus = run(atlas="toy12", skip_invalid=True)
    assert corpus.scans["subject"].tolist() == ["sub-01"]
    assert corpus.notes["skipped"].keys() == bad.keys()
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("name", "content", "size"),
    [
        ("long.npy", np.zeros((30_000, 40), np.int8), None),
        ("huge.csv", "1", MAX_FILE_BYTES + 1),
        ("long.csv", "1,2,3\n" * 25_000, None),
        ("wide.csv", ("1.5," * 30_000 + "\n") * 4, None),
    ],
    ids=["array", "bytes", "lines", "cells"],
)
def test_sizes_past_the_limits_are_refused(name, content, size, save):
    path = save(name, content)
    if size:
        os.truncate(path, size)
    with pytest.raises(ParcelleError, match="limit"):
        read_file(path)


def test_a_header_that_claims_more_than_its_file_holds_is_refused_unread(save):
    header = repr({"descr": "<f8", "fortran_order": False, "shape": (90_000, 90_000)}).encode()
    with pytest.raises(ParcelleError, match="truncated"):
        read_file(save("claim.npy", b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header))
