import json
import logging

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle import Corpus, ParcelleError, ingest
from parcelle.atlases.catalogue import built_in
from parcelle.cli.main import main
from parcelle.corpus.selection import select
from tests.support.placed_scans import AFFINE, random_atlas, save, series_at

LABELS, CENTRES = random_atlas(40, values=range(10, 410, 10))


def add(out, centres, atlas, seeds=range(4), **options):
    scans = [series_at(centres, seed) for seed in seeds]
    return ingest(scans, out, atlas=atlas, subjects=[f"s{seed}" for seed in seeds], **options)


def test_a_label_image_gives_geometry_that_follows_the_labels(tmp_path):
    order = np.random.default_rng(0).permutation(40)[:38]
    image = save(tmp_path / "mine.nii.gz", LABELS)
    add(tmp_path / "c", CENTRES[order], "mine", labels=10 * order + 10, geometry=f"mine={image}")
    atlas = Corpus(tmp_path / "c").atlases["mine"]
    places = [int(label) // 10 - 1 for label in atlas.labels]
    assert atlas.misfit is None and np.allclose(atlas.geometry.centres, CENTRES[places], atol=0.06)


@pytest.mark.parametrize("with_source", [False, True])
def test_a_table_of_centres_is_added_to_a_corpus(tmp_path, with_source):
    before = add(tmp_path / "c", CENTRES, "mine")
    table = pd.DataFrame(CENTRES, columns=list("XYZ")).assign(index=range(1, 41)).sort_values("Y")
    table.to_csv(tmp_path / "centres.csv", sep=";", decimal=",", index=False)
    place = str(tmp_path / "c")
    assert (
        main(["ingest", *[place] * with_source, "--out", place, "--geometry", str(tmp_path / "centres.csv")])
        == 0
    )
    after = Corpus(place)
    assert before.atlases["mine"].geometry is None and after.index.equals(before.index)
    assert np.allclose(after.atlases["mine"].trusted_geometry.centres, CENTRES, atol=0.06)
    assert add(place, CENTRES, "mine", [9]).atlases["mine"].geometry == after.atlases["mine"].geometry


@pytest.mark.parametrize(
    ("values", "affine", "cause"),
    [
        (LABELS, np.diag([4.0, 4, 4, 1]), "not in MNI space"),
        (LABELS / 7, AFFINE, "not a label image"),
        (np.sign(LABELS), AFFINE, "not a label image"),
        (np.stack([LABELS] * 2, axis=-1), AFFINE, "one 3-D volume"),
        (LABELS * (LABELS > 10), AFFINE, "39 regions .* have 40"),
    ],
)
def test_a_wrong_image_is_refused_with_the_cause(tmp_path, values, affine, cause):
    with pytest.raises(ParcelleError, match=cause):
        add(tmp_path / "c", CENTRES, "mine", geometry=save(tmp_path / "a.nii", values, affine))
    assert not (tmp_path / "c").exists()


def test_scans_that_do_not_fit_are_kept_and_reported(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("parcelle"), "propagate", True)
    centres = built_in("aal").centres
    atlas = add(tmp_path / "wrong", centres[::-1], "aal").atlases["aal"]
    assert atlas.geometry == built_in("aal") and atlas.misfit in caplog.text
    add(tmp_path / "right", centres, "aal")
    with pytest.raises(ParcelleError, match="do not fit"):
        select([tmp_path / "right", tmp_path / "wrong"])
    found = parcelle.inspect([tmp_path / "right", tmp_path / "wrong"], out=tmp_path / "page.html").to_json()
    assert [each["misfits"] for each in found["atlases"]] == [0, 4]
    assert atlas.misfit in found["findings"][0] and "do not fit" in (tmp_path / "page.html").read_text()


def test_schaefers_two_orders_are_never_mixed_as_if_alike(tmp_path):
    seven, seventeen = built_in("schaefer100x7"), built_in("schaefer100x17")
    order, scan = seventeen.order_of(seven), series_at(seven.centres)
    ingest([scan], tmp_path / "7", atlas="schaefer100", subjects=["a"])
    ingest([scan[:, order]], tmp_path / "17", atlas="schaefer100", subjects=["b"])
    both = select([tmp_path / "7", tmp_path / "17"]).read()
    assert both.atlas.geometry == seven and np.allclose(*both.triangles, atol=1e-6)
    with pytest.raises(ParcelleError, match="new scans fit schaefer100x17"):
        add(tmp_path / "7", seventeen.centres, "schaefer100")


def test_one_name_with_two_geometries_is_refused(tmp_path):
    for seed in (1, 2):
        labels, centres = random_atlas(40, seed)
        add(tmp_path / str(seed), centres, "mine", geometry=save(tmp_path / f"{seed}.nii", labels))
    with pytest.raises(ParcelleError, match="the same --geometry"):
        select([tmp_path / "1", tmp_path / "2"])


def test_a_corpus_of_format_1_gets_the_built_in_geometry_and_is_not_written_to(tmp_path):
    add(tmp_path, built_in("schaefer100x17").centres, "schaefer100")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["checksum"]
    manifest |= {"format_version": 1, "atlases": [{"name": "schaefer100", "regions": 100, "labels": None}]}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert Corpus(tmp_path).atlases["schaefer100"].trusted_geometry.built_in == "schaefer100x17"
    assert json.loads((tmp_path / "manifest.json").read_text()) == manifest


def test_the_built_in_atlases_are_listed(capsys):
    assert main(["atlases"]) == 0 and "Shen et al." in capsys.readouterr().out
    assert parcelle.list_atlases().set_index("name").loc["cc400", "regions"] == 392
