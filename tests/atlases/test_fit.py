import numpy as np
import pytest

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import built_in
from parcelle.atlases.fit import infer_geometry, measure_fit, misfits
from parcelle.atlases.matching import built_in_for, describe_geometry
from parcelle.connectome.correlation import pack
from parcelle.corpus.connectomes import Connectomes
from tests.support.placed_scans import series_at


def inferred(name, triangles, present):
    return infer_geometry(Atlas(name, present.shape[1]), triangles, present).geometry


def arrays(series):
    scans = Connectomes.from_series(Atlas("any", series[0].shape[1]), series)
    return scans.triangles, scans.present


def wrong_ways(scan):
    random = np.random.default_rng(0)
    shuffled = scan[:, random.permutation(scan.shape[1])]
    return [
        random.standard_normal(scan.shape),
        shuffled,
        scan[:, ::-1],
        np.roll(scan, 1, 1),
        np.roll(scan, -1, 1),
    ]


@pytest.mark.parametrize("name", ["aal", "cc200", "schaefer100x7", "glasser360", "desikan", "brainnetome"])
def test_only_the_right_order_fits(name):
    scan = series_at(built_in(name).centres)
    assert misfits(built_in(name), *arrays([scan, *wrong_ways(scan)])).tolist() == [False] + [True] * 5


@pytest.mark.parametrize(
    ("cohort", "atlas"), [("abide", "aal"), ("neurocon", "schaefer100"), ("qtab", "shen268")]
)
def test_real_scans_fit_only_in_their_own_order(shared, cohort, atlas):
    rows = [line.split("\t") for line in (shared / cohort / "scans.tsv").read_text().splitlines()]
    scans = [np.load(shared / cohort / row[rows[0].index("path")]) for row in rows if atlas in row[1:]][:10]
    geometry = inferred(atlas, *arrays(scans))
    assert not misfits(geometry, *arrays(scans)).any()
    assert misfits(geometry, *arrays([wrong for scan in scans for wrong in wrong_ways(scan)])).all()


def test_a_fit_depends_on_that_scan_alone_and_survives_dead_regions():
    geometry = built_in("cc200")
    whole = series_at(geometry.centres)
    holed = whole * (np.arange(200) % 3 > 0)
    fits, wrong = measure_fit(geometry, *arrays([whole, holed]))
    assert not wrong.any() and fits[1] == pytest.approx(fits[0], abs=0.05)
    assert measure_fit(geometry, *arrays([holed]))[0] == pytest.approx(fits[1], abs=1e-5)


@pytest.mark.parametrize(("true", "other"), [("x7", "x17"), ("x17", "x7")])
def test_the_scans_settle_schaefers_order(true, other):
    scans = arrays([series_at(built_in(f"schaefer200{true}").centres)])
    assert inferred("Schaefer200", *scans).built_in == f"schaefer200{true}"
    assert misfits(inferred(f"schaefer200{other}", *scans), *scans).all()
    assert inferred("schaefer100", *scans) is None and inferred("mine", *scans) is None


def test_labels_give_the_order_of_regions():
    def centres(name, labels):
        (geometry,) = built_in_for(Atlas(name, len(labels), tuple(map(str, labels))))
        return geometry.centres

    aal, cc400, schaefer = built_in("aal"), built_in("cc400"), built_in("schaefer100x17")
    order = np.random.default_rng(0).permutation(116)[:110]
    assert np.array_equal(centres("aal", np.array(aal.values)[order]), aal.centres[order])
    assert np.array_equal(centres("aal", np.array(aal.names)[order]), aal.centres[order])
    assert np.array_equal(centres("aal", [f"ROI_{at}" for at in range(116, 0, -1)]), aal.centres[::-1])
    assert np.array_equal(centres("cc400", range(1, 393)), cc400.centres)
    assert np.array_equal(centres("cc400", cc400.values[1:]), cc400.centres[1:])
    short = [name.removeprefix("17Networks_") for name in schaefer.names]
    assert np.array_equal(centres("schaefer100x7", short), schaefer.centres)


def test_a_column_that_is_no_region_lies_nowhere():
    (ho,), (dosenbach,) = built_in_for(Atlas("ho", 111)), built_in_for(Atlas("dosenbach160", 161))
    assert np.flatnonzero(~ho.placed).tolist() == [82] and ho.values[81:84] == (3402, 0, 3501)
    assert np.flatnonzero(~dosenbach.placed).tolist() == [160]
    assert np.array_equal(
        Atlas("ho", 110, None, built_in("ho")).order_of(Atlas("ho", 111, None, ho)), np.r_[:82, 83:111]
    )


def test_cobre_fits_basc64_only_in_its_own_order(shared):
    scans = np.stack([np.load(file) for file in sorted((shared / "cobre/basc64").iterdir())[:20]])
    scans += scans.swapaxes(1, 2)  # The files hold the upper triangle.
    present = np.ones((20, 64), bool)
    assert not misfits(inferred("basc64", pack(scans), present), pack(scans), present).any()
    assert misfits(built_in("basc64"), pack(np.roll(scans, 1, (1, 2))), present).all()
    assert inferred("difumo64", pack(scans), present) is None


@pytest.mark.parametrize("name", ["desikan", "destrieux"])
def test_freesurfers_regions_sorted_by_name_do_not_fit(name):
    geometry = built_in(name)
    scan = series_at(geometry.centres)
    orders = [sorted(geometry.names), sorted(geometry.names, key=str.lower)]
    wrong = [scan[:, [geometry.names.index(each) for each in order]] for order in orders]
    assert misfits(geometry, *arrays([scan, *wrong])).tolist() == [False, True, True]


@pytest.mark.parametrize("name", ["desikan", "destrieux"])
@pytest.mark.parametrize("spelling", ["ctx-{side}h-{region}", "{side}h.{region}", "{region}_{side}"])
def test_freesurfers_names_give_the_order_however_the_side_is_spelled(name, spelling):
    geometry = built_in(name).take(np.random.default_rng(0).permutation(built_in(name).regions))
    labels = [spelling.format(side=each[4], region=each[7:].replace("_and_", "&")) for each in geometry.names]
    assert built_in_for(Atlas(name, len(labels), tuple(labels))) == [geometry]


def test_freesurfers_deep_structures_are_placed_only_by_name():
    labels = ("Right-Thalamus", "L_accumbens", "brainstem", *built_in("desikan").names)
    (geometry,) = built_in_for(Atlas("aparc", 71, labels))
    assert geometry.values[:4] == (49, 26, 16, 1001)
    assert geometry.networks[0] == "Subcortex" and geometry.centres[0, 0] > 0
    assert built_in_for(Atlas("desikan", 87)) == built_in_for(Atlas("desikan", 84)) == []


@pytest.mark.parametrize(("sides", "found"), [("LR", 1), ("RL", 0)])
def test_unknown_names_that_state_the_other_hemisphere_get_no_geometry(sides, found):
    labels = tuple(f"{side} gyrus {number}" for side in sides for number in range(34))
    assert len(built_in_for(Atlas("desikan", 68, labels))) == found


@pytest.mark.parametrize(
    ("name", "labels", "placed"),
    [
        ("desikan", None, False),
        ("DK68", tuple(f"ROI_{number}" for number in range(1, 69)), False),
        ("desikan-left-first", None, True),
        ("desikan", tuple(map(str, built_in("desikan").values)), True),
    ],
)
def test_freesurfers_regions_are_placed_only_if_something_says_which_side_is_first(name, labels, placed):
    atlas = Atlas(name, 68, labels)
    assert built_in_for(atlas) == [built_in("desikan")] * placed
    assert ("desikan-left-first." in describe_geometry(atlas)) == (not placed)
