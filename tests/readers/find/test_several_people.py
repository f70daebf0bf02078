"""Files of several people, and matrices saved as rows."""

import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import sym_matrix_to_vec
from numpy.testing import assert_allclose
from scipy.io import savemat
from scipy.spatial.distance import squareform

from parcelle.core.errors import ParcelleError
from parcelle.workflows.ingest import ingest

IDS = ["p07", "p03", "p11", "p05"]
UPPER, LOWER = np.triu_indices(12, 1), np.tril_indices(12, -1)
NAMES = [f"{part}_{side}" for part in ("Pole", "Insula", "Vis_1", "Vis_2", "Cuneus", "Pons") for side in "LR"]


@pytest.fixture
def matrices(series):
    return np.array([np.corrcoef(series().T) for _ in IDS])


def assert_holds(corpus, matrices, ids=IDS):
    assert corpus.scans["subject"].tolist() == ids
    assert_allclose([corpus.matrix(scan) for scan in corpus.scans["scan"]], matrices, atol=1e-6)


def table(matrices, pairs, name):
    columns = None if name is None else [name(*pair) for pair in zip(*pairs, strict=True)]
    return pd.DataFrame(matrices[:, *pairs], pd.Index(IDS, name="subject"), columns)


FORMS = {
    "plain": lambda t: t.to_csv(),
    "semicolons, under a title": lambda t: "Harmonised\n\n" + t.to_csv(sep=";", decimal=","),
    "a last row of means": lambda t: pd.concat([t, t.mean().to_frame("Mean").T]).to_csv(index_label="ID"),
    "no name above the IDs": lambda t: t.to_csv(index_label=""),
}


@pytest.mark.parametrize("pairs", [UPPER, LOWER])
@pytest.mark.parametrize("name", [lambda i, j: f"e{i}_{j}", lambda i, j: f"{NAMES[i]}-{NAMES[j]}"])
@pytest.mark.parametrize("write", [*FORMS.values(), lambda t: t.T.to_csv()])
def test_a_header_of_pairs_places_each_connection(pairs, name, write, matrices, save, run):
    save("harmonised.csv", write(table(matrices, pairs, name)))
    corpus = run(atlas="toy")
    assert_holds(corpus, matrices)
    assert corpus.atlases["toy"].labels in (None, tuple(NAMES))


def test_numbered_pairs_may_come_in_any_order(matrices, save, run):
    shuffled = table(matrices, UPPER, lambda i, j: f"ROI{i + 1}_ROI{j + 1}").sample(
        frac=1, axis=1, random_state=0
    )
    save("fc.csv", shuffled, index=True)
    assert_holds(run(atlas="toy"), matrices)


@pytest.mark.parametrize("ids", ["subject", "ID"])
@pytest.mark.parametrize("name", [None, lambda i, j: f"{i}-{j}"])
def test_other_columns_are_phenotypes(name, ids, matrices, save, tmp_path):
    people = table(matrices, UPPER, name).assign(age=[30, 31, 32, 33], scanner=list("aabb"), visit=1, iq=99.5)
    corpus = ingest(
        save("all_subjects.csv", people, index=True, index_label=ids), tmp_path / "corpus", atlas="toy"
    )
    assert_holds(corpus, matrices)
    assert corpus.scans[["age", "scanner", "visit", "iq"]].values.tolist()[2] == [32, "b", "1", 99.5]


ROWS = {
    "NumPy's triangle": lambda r: r[UPPER],
    "SciPy's": lambda r: squareform(r, checks=False),
    "nilearn's": lambda r: sym_matrix_to_vec(r, discard_diagonal=True),
    "nilearn's with the diagonal": sym_matrix_to_vec,
    "NumPy's with the diagonal": lambda r: r[np.triu_indices(12)],
    "FSL's netmats": lambda r: (r - np.eye(12)).ravel(),
}


@pytest.mark.parametrize("form", ROWS)
@pytest.mark.parametrize("turned", [False, True])
def test_unlabelled_rows_of_connections_need_their_subjects(form, turned, matrices, save, run):
    rows = np.array([ROWS[form](matrix) for matrix in matrices])
    save("netmats1.txt", rows.T if turned else rows)
    with pytest.raises(ParcelleError, match="--subjects"):
        run(atlas="toy")
    assert_holds(run(atlas="toy", subjects=save("ids.txt", "\r\n".join(IDS))), matrices)


@pytest.mark.parametrize("form", ROWS)
def test_each_person_may_have_a_file_of_one_row_or_column(form, matrices, save, run):
    rows = [ROWS[form](matrix) for matrix in matrices]
    save("p1.txt", rows[0][None]), save("p2.csv", rows[1]), save("p3.npy", rows[2])
    assert_holds(run(atlas="toy"), matrices[:3], ["p1", "p2", "p3"])


def test_a_triangle_that_is_valid_in_both_orders_needs_its_layout(matrices, save, run):
    weak = (matrices[0] + 9 * np.eye(12)) / 10
    save("p1.npy", weak[LOWER])
    with pytest.raises(ParcelleError, match="--layout lower-triangle"):
        run(atlas="toy")
    assert_holds(run(atlas="toy", layout="lower-triangle"), [weak], ["p1"])


@pytest.mark.parametrize("of_series", [False, True])
@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("count", [3, 12])
def test_a_stack_gives_a_scan_for_each_subject(count, axis, of_series, series, source, run):
    scans, ids = [series(40, 12 + of_series) for _ in range(count)], [f"p{n}" for n in range(count)]
    matrices = [np.corrcoef(scan.T) for scan in scans]
    source.mkdir()
    savemat(source / "all.mat", {"x": np.stack(scans if of_series else matrices, axis)})
    assert_holds(run(atlas="toy", subjects=ids), matrices, ids)
    for subjects in (None, ids[1:]):
        with pytest.raises(ParcelleError, match="--subjects"):
            run(atlas="toy", subjects=subjects)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t: t.iloc[:, 1:], "65 values for a person"),
        (lambda t: t.rename({"p03": "p07"}), "several rows for p07"),
        (lambda t: t.rename({"p03": ""}), "no ID for person 2"),
        (lambda t: t * 3, "--fisher-z"),
    ],
)
def test_a_damaged_table_of_people_is_never_a_series(damage, message, matrices, save, run):
    save("fc.csv", damage(table(matrices, UPPER, lambda i, j: f"e{i}_{j}")), index=True)
    with pytest.raises(ParcelleError, match=message):
        run(atlas="toy")


def test_tables_of_people_among_other_files_are_refused(matrices, save, run):
    for site in "12":
        save(f"site{site}.csv", table(matrices, UPPER, None), index=True)
    with pytest.raises(ParcelleError, match="a row of connections for each person"):
        run(atlas="toy")


def test_bare_connections_are_asked_about_and_series_in_small_units_are_not(series, save, run):
    for site in "12":
        common = series(120, 6)
        save(
            f"site{site}.txt",
            np.array([np.corrcoef((common + series(120, 6)).T)[np.triu_indices(6, 1)] for _ in range(40)]),
        )
    with pytest.raises(ParcelleError, match="connections of 6 regions"):
        run(atlas="toy")
    for site in "12":
        values = series(120, 15)
        save(f"site{site}.txt", (values - values.mean(axis=0)) / 100)
    assert run(atlas="toy").scans["volumes"].tolist() == [120, 120]


@pytest.mark.parametrize(
    ("prefix", "layout"), [("sub-", None), ("sub-", "upper-triangle"), ("p", "upper-triangle")]
)
@pytest.mark.parametrize("people", [15, 78])
def test_people_in_columns_are_read_when_their_number_is_a_triangle_s_too(
    people, prefix, layout, series, save, run
):
    common, ids = series(), [f"{prefix}{number:02d}" for number in range(people)]
    matrices = np.array([np.corrcoef((common + series() / 2).T) for _ in ids])
    save("harmonised.csv", pd.DataFrame(matrices[:, *UPPER].T, columns=ids))
    assert_holds(run(atlas="toy", layout=layout), matrices, ids)
