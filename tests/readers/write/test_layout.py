"""Scans that differ in their regions, or lie the other way round."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.workflows.ingest import ingest

NAMES = list("abcdefghijkl")


@pytest.mark.parametrize("labels", [NAMES, [f"#{n + 1}" for n in range(12)], range(12), range(1, 13)])
@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_labelled_scan_that_lacks_a_region_is_aligned_and_masked(labels, as_matrix, series, save, run):
    tables = [pd.DataFrame(series(), columns=labels) for _ in range(3)]
    expected = tables[0].corr().to_numpy().copy()
    expected[4], expected[:, 4] = np.nan, np.nan
    tables[0] = tables[0].drop(columns=labels[4])
    for number, table in enumerate(tables):
        save(f"sub-{number}.tsv", table.corr() if as_matrix else table)
    corpus = run(atlas="toy")
    assert_allclose(corpus.matrix("sub-0_toy"), expected, atol=1e-6)
    assert_allclose(corpus.matrix("sub-1_toy"), tables[1].corr(), atol=1e-6)
    assert corpus.scans["dead_regions"].tolist() == [1, 0, 0]


def test_scans_that_each_lack_another_region_make_the_whole_atlas(series, save, run):
    for number, lacking in enumerate("ah"):
        save(f"sub-{number}.tsv", pd.DataFrame(series(), columns=NAMES).drop(columns=lacking))
    assert run(atlas="toy").atlases["toy"].labels == tuple(NAMES)


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("white", [False, True])
@pytest.mark.parametrize(("atlas", "volumes"), [("toy", 60), ("toy30", 60), ("toy30", 30)])
def test_an_unlabelled_scan_that_lacks_a_region_is_refused(header, white, atlas, volumes, series, save, run):
    for number, regions in enumerate([29, 30, 30]):
        save(f"sub-{number}.csv", pd.DataFrame(series(volumes, regions, white)), header=header)
    with pytest.raises(
        ParcelleError, match=rf"1 file:\n  sub-0\.csv: It has 29 regions, but atlas {atlas} has 30"
    ):
        run(atlas=atlas)


def test_labelled_regions_in_another_order_give_the_same_connectome(series, save, run, source):
    table = pd.DataFrame(series(), columns=NAMES)
    shuffled = table.sample(frac=1, axis=1, random_state=0)
    save("sub-1.csv", table), save("sub-2.csv", shuffled)
    together = run(atlas="toy")
    assert_allclose(together.matrix("sub-2_toy"), table.corr(), atol=1e-6)

    (source / "sub-1.csv").unlink()
    across = select([together.location, run(atlas="toy").location]).read()
    assert_allclose(across.triangles[2], across.triangles[0], atol=1e-6)


def test_other_labels_under_the_same_atlas_name_are_refused(series, save, run):
    for number, labels in enumerate([NAMES, NAMES, [*NAMES[:-1], "z"]]):
        save(f"sub-{number}.csv", pd.DataFrame(series(), columns=labels))
    with pytest.raises(ParcelleError, match=r"sub-2\.csv.*lacks \(z\), in place of l"):
        run(atlas="toy")


@pytest.mark.parametrize(
    ("atlas", "volumes", "turned"),
    [
        ("toy30", [50, 50], [0, 1]),
        ("toy30", [20, 20], [0, 1]),
        ("toy30", [20, 30, 50], [0, 1, 2]),
        ("toy", [76, 296], [0, 1]),
        ("toy", [76, 296], []),
        ("toy", [14, 20, 25], []),
        ("toy", [50, 50, 50], [1]),
        ("toy", [50, 60, 70], [0, 2]),
    ],
)
def test_the_atlas_or_the_other_scans_settle_the_orientation(atlas, volumes, turned, series, save, run):
    scans = [series(count, 30, white=True) for count in volumes]
    for number, scan in enumerate(scans):
        save(f"sub-{number}.npy", scan.T if number in turned else scan)
    corpus = run(atlas=atlas)
    assert corpus.scans["volumes"].tolist() == volumes
    for name, scan in zip(corpus.scans["scan"], scans, strict=True):
        assert_allclose(corpus.matrix(name), np.corrcoef(scan.T), atol=1e-6)


@pytest.mark.parametrize(
    ("volumes", "regions", "white"), [(50, 30, True), (50, 30, False), (40, 60, False), (40, 40, False)]
)
def test_an_unsettled_orientation_is_asked_for(volumes, regions, white, series, save, run):
    scan = series(volumes, regions, white)
    save("sub-1.npy", scan.T)
    with pytest.raises(ParcelleError, match="--layout"):
        run(atlas="toy")
    assert_allclose(
        run(atlas="toy", layout="region-by-time").matrix("sub-1_toy"), np.corrcoef(scan.T), atol=1e-6
    )


def test_regions_that_share_a_label_are_taken_by_position(series, save, run):
    labels = ["Cortex"] * 5 + NAMES[5:]
    tables = [pd.DataFrame(series(), columns=labels) for _ in range(2)]
    save("sub-1.csv", tables[0]), save("sub-2.csv", tables[1].corr(), index=True)
    corpus = run(atlas="toy")
    for scan, table in zip(corpus.scans["scan"], tables, strict=True):
        assert_allclose(corpus.matrix(scan), table.corr(), atol=1e-6)
    save("sub-3.csv", tables[0].iloc[:, 1:])
    with pytest.raises(ParcelleError, match=r"1 file:\n  sub-3.*several regions labelled Cortex"):
        run(atlas="toy")


def test_a_column_that_was_copied_is_refused(series, save, run):
    save("sub-1.csv", pd.DataFrame(series(), columns=NAMES)[[*NAMES, "c"]])
    with pytest.raises(ParcelleError, match="c twice"):
        run(atlas="toy")


def test_labels_in_bytes_are_text(series, tmp_path):
    labels = np.array([b"Background", b"A", b"B", b"C"])
    corpus = ingest([series(regions=3)], tmp_path / "corpus", atlas="toy", subjects=["1"], labels=labels)
    assert corpus.atlases["toy"].labels == ("A", "B", "C")


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("wrong", [101, 333])
def test_the_files_that_contradict_the_atlas_are_blamed_even_if_they_are_most(
    wrong, header, series, save, run
):
    for number, regions in enumerate([wrong, wrong, 100], 1):
        save(f"sub-{number}.csv", pd.DataFrame(series(30, regions)).add_prefix("r"), header=header)
        with pytest.raises(ParcelleError, match=r"sub-1\.csv") as refusal:
            run(atlas="Schaefer100")
    assert "sub-3" not in str(refusal.value)
    assert run(atlas="Schaefer100", skip_invalid=True).scans["subject"].tolist() == ["sub-3"]


@pytest.mark.parametrize(
    ("atlas", "columns", "regions"), [("schaefer100", 134, 134), ("aal", 90, 90), ("dosenbach160", 161, 160)]
)
def test_known_variants_of_an_atlas_are_read(atlas, columns, regions, series, save, run):
    save("sub-1.npy", values := series(50, columns))
    assert_allclose(run(atlas=atlas).matrix(f"sub-1_{atlas}"), np.corrcoef(values[:, :regions].T), atol=1e-6)


@pytest.mark.parametrize(("atlas", "regions"), [("aal116", 90), ("AAL90", 116)])
def test_a_name_that_states_a_variant_allows_no_other(atlas, regions, series, save, run):
    save("sub-1.npy", series(50, regions))
    with pytest.raises(ParcelleError, match=f"atlas {atlas} has {atlas[3:]} regions"):
        run(atlas=atlas)


def test_a_range_of_columns_takes_one_of_several_atlases(series, save, run):
    values = series(30, 428)
    save("sub-1.npy", values), save("sub-2.npy", np.corrcoef(values.T))
    with pytest.raises(ParcelleError, match="--columns"):
        run(atlas="cc200")
    corpus = run(atlas="cc200", columns="229-428")
    for scan in corpus.scans["scan"]:
        assert_allclose(corpus.matrix(scan), np.corrcoef(values[:, 228:].T), atol=1e-6)


@pytest.mark.parametrize("columns", ["0-199", "229-429", "5", "9-2"])
def test_a_range_that_the_files_do_not_have_is_refused(columns, series, save, run):
    save("sub-1.npy", series(30, 428))
    with pytest.raises(ParcelleError, match="--columns"):
        run(atlas="cc200", columns=columns)


@pytest.mark.parametrize(
    ("name", "first"), [("glasser360-left-first", "Left_V1"), ("Glasser-right-first", "Right_V1")]
)
def test_glasser_s_atlas_without_names_must_say_which_hemisphere_is_first(name, first, series, save, run):
    save("sub-1.npy", values := series(30, 360))
    with pytest.raises(ParcelleError, match="either hemisphere first"):
        run(atlas="glasser360")
    geometry = run(atlas=name).atlases[name].geometry
    assert geometry.names[0] == first and (geometry.centres[:180, 0].mean() < 0) == (first == "Left_V1")
    save("sub-1.npy", b"").unlink(), save("sub-1.csv", pd.DataFrame(values, columns=geometry.names))
    assert run(atlas="glasser360").atlases["glasser360"].geometry == geometry
