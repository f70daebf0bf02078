import gzip
import logging
import shutil
import sys

import nibabel
import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2 import BrainModelAxis, Cifti2Image, LabelAxis, SeriesAxis
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.maskers import NiftiLabelsMasker
from nilearn.signal import clean

from parcelle import Corpus, ParcelleError, ingest, inspect
from parcelle.cli.main import main
from parcelle.readers.images import source as image_source
from tests.support.caps import run_capped
from tests.support.fmriprep import SPACE, VOLUMES, confounds, write_confounds, write_run, zero_pixdim
from tests.support.placed_scans import AFFINE, random_atlas, save, series_at

FINE, CENTRES = random_atlas(30, values=range(5, 155, 5))
# The images have 8 mm voxels, on a grid of their own.
GRID = AFFINE @ np.array([[-2, 0, 0, 44.2], [0, 2, 0, 0.2], [0, 0, 2, 0.2], [0, 0, 0, 1]])
COARSE = FINE[44::-2, ::2, ::2]
RUN = "sub-01_task-rest"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "fmriprep"


@pytest.fixture
def add(tmp_path, folder):
    image = save(tmp_path / "mine.nii.gz", FINE)
    return lambda **options: ingest(folder, tmp_path / "corpus", **{"geometry": {"mine": image}} | options)


@pytest.fixture
def read(monkeypatch):
    """The images that are read, in order."""
    paths, real = [], image_source.regional_series
    monkeypatch.setattr(
        image_source, "regional_series", lambda bold, *rest: paths.append(bold.path) or real(bold, *rest)
    )
    return paths


def paint(folder, run=RUN, seed=0, volumes=VOLUMES, **options):
    return write_run(folder, run, COARSE, series_at(CENTRES, seed, volumes), affine=GRID, **options)


def masker_matrix(image, atlas, strategy="simple", mask=None):
    regressors, kept = load_confounds_strategy(str(image), strategy)
    masker = NiftiLabelsMasker(atlas, mask_img=mask, standardize="zscore_sample")
    return np.corrcoef(masker.fit_transform(image, confounds=regressors, sample_mask=kept).T)


@pytest.mark.parametrize(("strategy", "kept"), [("simple", VOLUMES - 1), ("scrubbing", VOLUMES - 2)])
def test_matrices_agree_with_nilearn_on_each_atlas_from_one_reading(tmp_path, folder, read, strategy, kept):
    image = paint(folder)
    atlases = {"a": save(tmp_path / "a.nii", FINE), "b": save(tmp_path / "b.nii", random_atlas(25, 1)[0])}
    files = [word for name, file in atlases.items() for word in ("--geometry", f"{name}={file}")]
    out = ["--out", str(tmp_path / "c"), "--denoise", strategy]
    assert main(["ingest", *files, "--atlas", "a", "b", str(folder), *out]) == 0
    corpus = Corpus(tmp_path / "c")
    for name, file in atlases.items():
        assert np.allclose(corpus.matrix(f"{RUN}_{name}"), masker_matrix(image, file, strategy), atol=1e-3)
    assert read == [image] and corpus.atlases["a"].trusted_geometry.values == tuple(range(5, 155, 5))
    stored = corpus.scans[["acquisition", "volumes", "tr", "denoise", "motion"]].drop_duplicates()
    assert stored.values.tolist() == [[RUN, kept, 2.0, strategy, pytest.approx(0.1 + 1 / (VOLUMES - 1))]]


def test_a_region_outside_the_mask_or_the_field_of_view_is_dead_in_its_place(tmp_path, folder, add):
    image = paint(folder, mask=(COARSE != 15) & (np.arange(23) % 4 > 0))
    loaded = nibabel.load(image)
    save(image, loaded.get_fdata(dtype=np.float32) * (COARSE != 50)[..., None], GRID)
    matrix = add().matrix(f"{RUN}_mine")
    assert np.flatnonzero(np.isnan(np.diag(matrix))).tolist() == [2, 9]
    with np.errstate(invalid="ignore"), pytest.warns(UserWarning):
        theirs = masker_matrix(image, tmp_path / "mine.nii.gz", mask=next(folder.rglob("*mask*")))
    ours = np.delete(np.delete(matrix, 2, 0), 2, 1)
    assert np.nanmax(np.abs(ours - theirs)) < 1e-3


def test_the_atlas_s_own_template_and_resolution_are_taken(tmp_path, folder, add, read, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("parcelle"), "propagate", True)
    caplog.set_level(logging.INFO, "parcelle")
    for space in ("", "_space-T1w", "_space-MNI152NLin2009cAsym", f"_space-{SPACE}_res-1"):
        paint(folder, space=space)
    own = write_run(folder, RUN, FINE, series_at(CENTRES, 0, VOLUMES), f"_space-{SPACE}_res-2")
    other = paint(folder, "sub-02_task-rest", 1, space="_space-MNI152NLin2009cAsym")
    scans = add(geometry={"mine": save(tmp_path / f"tpl-{SPACE}_dseg.nii", FINE)}).scans
    note = f"The images are in MNI152NLin2009cAsym and the atlas is in {SPACE}"
    assert set(read) == {own, other} and note in caplog.text
    assert note in inspect(tmp_path / "corpus").to_json()["atlases"][0]["about_geometry"]
    assert scans[["space", "atlas_space"]].values.tolist() == [[SPACE, SPACE], ["MNI152NLin2009cAsym", SPACE]]


def test_bad_runs_are_refused_by_name_before_any_is_read(folder, add, read):
    paint(folder)
    causes = {
        paint(folder, "sub-02", space="_space-T1w"): "T1w space",
        paint(folder, "sub-03"): "confounds, .* is not beside it",
        paint(folder, "sub-04", table=confounds(volumes=VOLUMES - 3)): "has 67 rows",
        paint(folder, "sub-05", table=confounds(moved=range(40))): "Too few volumes are left: 30 of 70",
    }
    next(folder.glob("sub-03/func/*.tsv")).unlink()
    with pytest.raises(ParcelleError) as refusal:
        add(denoise="scrubbing")
    assert not read and all(refusal.match(f"{file.name}: .*{cause}") for file, cause in causes.items())
    corpus = add(denoise="scrubbing", skip_invalid=True)
    assert len(corpus.scans) == 1 and len(corpus.notes["skipped"]) == 4


def test_no_image_is_read_twice_after_a_failure_or_a_success(tmp_path, folder, add, read, home):
    first, second = paint(folder), paint(folder, "sub-02_task-rest", 1)
    whole = second.read_bytes()
    second.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ParcelleError, match=f"{second.name}: It is not a readable image"):
        add()
    second.write_bytes(whole)
    before = add()
    matrix = before.matrix(f"{RUN}_mine")
    assert read.count(first) == 1 and not list(home.glob("cache/images/*"))
    read.clear()
    assert add().fingerprint == before.fingerprint
    scans = add(phenotypes=pd.DataFrame({"subject": ["01", "02"], "age": [20, 30]})).scans
    assert not read and scans["age"].tolist() == [20, 30]
    scans = add(geometry={"b": save(tmp_path / "b.nii", random_atlas(25, 1)[0])}).scans
    assert len(read) == 2 and len(scans) == 4 and scans["motion"].notna().all()
    (tmp_path / "corpus" / before.index["_shard"][0]).write_bytes(b"damaged")
    assert np.array_equal(add().matrix(f"{RUN}_mine"), matrix)
    nibabel.save(nibabel.load(first), first.with_suffix(""))
    first.unlink()
    assert len(add().scans) == 4
    first.with_suffix("").unlink()
    paint(folder, seed=5)
    with pytest.raises(ParcelleError, match="with other values"):
        add()


def test_confounds_that_a_spreadsheet_saved_give_the_same_matrix(tmp_path, folder, add):
    expected = masker_matrix(paint(folder), tmp_path / "mine.nii.gz")
    text = confounds().rename(columns=str.upper).to_csv(sep=";", decimal=",")
    next(folder.rglob("*.tsv")).write_text(f"My study\n{text};;;\n", "utf-16")
    assert np.allclose(add().matrix(f"{RUN}_mine"), expected, atol=1e-3)


def test_ica_aroma_starts_from_its_own_image(tmp_path, folder, add, read):
    image = paint(folder)
    own = shutil.copy(image, image.with_name(image.name.replace("preproc", "smoothAROMAnonaggr")))
    ours = add(denoise="ica_aroma").matrix(f"{RUN}_mine")
    assert read == [own] and np.allclose(
        ours, masker_matrix(own, tmp_path / "mine.nii.gz", "ica_aroma"), atol=1e-3
    )


def test_events_keep_time_when_volumes_are_left_out(folder, add):
    image = paint(folder)
    image.with_name(f"{RUN}_events.tsv").write_text("onset\tduration\ttrial_type\n0\t40\ta\n40\t60\tb\n")
    scans = add(events=True, denoise="scrubbing").scans
    assert scans[["trial_type", "volumes"]].values.tolist() == [["a", 19], ["b", 29]]


@pytest.mark.parametrize("published", [False, True])
def test_cifti_is_matched_by_structure_and_vertex(published, tmp_path, folder):
    def surface(structure, vertices):
        return BrainModelAxis.from_surface(np.array(vertices), 40, structure)

    keys = np.r_[np.repeat([1, 2, 3, 0], 10), np.repeat([5, 6, 9, 9], 10)]
    table = {key: (f"area{key}", (0, 0, 0, 1)) for key in (0, 1, 2, 3, 4, 5, 6, 9)}
    everywhere = surface("CortexLeft", range(40)) + surface("CortexRight", range(40))
    Cifti2Image(keys[None].astype(np.float32), (LabelAxis(["a"], [table]), everywhere)).to_filename(
        tmp_path / "a.dlabel.nii"
    )
    # The data has the right hemisphere first, lacks a medial wall, and has voxels that the atlas lacks.
    models = surface("CortexRight", range(3, 40)) + surface("CortexLeft", range(14, 40))
    models += BrainModelAxis.from_mask(np.ones((2, 2, 2), bool), "ThalamusLeft", np.eye(4))
    own, values = np.r_[keys[43:], keys[14:40], [0] * 8], np.random.default_rng(0).normal(size=(VOLUMES, 71))
    file = write_confounds(folder, RUN, confounds()) / f"{RUN}_space-fsLR_den-91k_bold.dtseries.nii"
    Cifti2Image(values.astype(np.float32), (SeriesAxis(0, 2, VOLUMES), models)).to_filename(file)
    if published:
        zero_pixdim(file), zero_pixdim(tmp_path / "a.dlabel.nii")

    corpus = ingest(folder, tmp_path / "c", atlas="a", geometry=tmp_path / "a.dlabel.nii")
    regressors, kept = load_confounds_strategy(str(file))
    means = np.stack([values[:, own == key].mean(axis=1) for key in (2, 3, 5, 6, 9)], axis=1)
    expected = np.corrcoef(clean(means, detrend=False, confounds=regressors, sample_mask=kept).T)
    matrix, alive = corpus.matrix(f"{RUN}_a"), [1, 2, 4, 5, 6]
    assert corpus.atlases["a"].labels[3] == "area4" and np.isnan(matrix[[0, 3]]).all()
    assert np.allclose(matrix[np.ix_(alive, alive)], expected, atol=1e-4)


BASC = (
    "basc_multiscale_2015/template_cambridge_basc_multiscale_nii_sym/template_cambridge_basc_multiscale_sym"
)
SCHAEFER = "schaefer_2018/Schaefer2018_100Parcels_17Networks_order"


@pytest.mark.parametrize(
    ("name", "regions", "file", "table", "text"),
    [
        ("basc20", 20, f"{BASC}_scale020.nii.gz", "unused.txt", ""),
        (
            "schaefer100x17",
            100,
            f"{SCHAEFER}_FSLMNI152_2mm.nii.gz",
            f"{SCHAEFER}.txt",
            "".join(f"{at}\tr{at}\t1\t1\t1\t0\n" for at in range(1, 101)),
        ),
        ("aal", 40, "aal_SPM12/aal/atlas/AAL.nii", "aal_SPM12/aal/atlas/AAL.xml", "<atlas/>"),
    ],
    ids=["basc", "schaefer", "aal"],
)
def test_download_takes_the_atlas_from_nilearn_s_folder(
    tmp_path, folder, monkeypatch, name, regions, file, table, text
):
    monkeypatch.setenv("NILEARN_DATA", str(tmp_path))
    monkeypatch.setattr("requests.Session.send", lambda *_, **__: pytest.fail("The files are there already."))
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / table).write_text(text)
    atlas, image = save(tmp_path / file, random_atlas(regions)[0]), paint(folder)
    with pytest.raises(ParcelleError, match=f"--geometry {name}=IMAGE, or --download"):
        ingest(folder, tmp_path / "c", atlas=name)
    corpus = ingest(folder, tmp_path / "c", atlas=name, download=True)
    assert np.allclose(corpus.matrix(f"{RUN}_{name}"), masker_matrix(image, atlas), atol=1e-3)


def test_a_folder_that_has_series_too_is_read_for_those(tmp_path, folder, add):
    image = paint(folder)
    np.savetxt(image.with_name(f"{RUN}_atlas-other_timeseries.tsv"), series_at(CENTRES, 0, VOLUMES))
    assert list(add(geometry=()).atlases) == ["other"]
    assert list(add(denoise="simple").atlases) == ["other", "mine"]


@pytest.mark.parametrize("strategy", ["simple", "scrubbing", "compcor"])
def test_a_real_table_of_confounds_gives_nilearn_s_matrix(shared, tmp_path, folder, add, strategy):
    image = paint(folder, "sub-10159_task-rest", volumes=152, spike=0)  # The table marks no first volume.
    for file in (shared / "formats" / "fmriprep-confounds").iterdir():
        shutil.copyfile(file, image.with_name(file.name))
    ours = add(denoise=strategy).matrix("sub-10159_task-rest_mine")
    assert np.allclose(ours, masker_matrix(image, tmp_path / "mine.nii.gz", strategy), atol=0.01)


@pytest.mark.parametrize(
    "name",
    [
        f"{RUN}_echo-1_space-{SPACE}_desc-preproc_bold.nii.gz",
        f"{RUN}_part-mag_space-{SPACE}_desc-preproc_bold.nii.gz",
        f"{RUN}_desc-preproc_space-{SPACE}_bold.nii.gz",
        f"sub-01_space-{SPACE}_task-rest_desc-preproc_bold.nii.gz",
    ],
)
def test_an_image_finds_its_confounds_and_mask_whatever_the_order_of_entities(name, folder, add):
    image = paint(folder, mask=COARSE != 15)
    write_confounds(folder, "sub-01_task-other", confounds(5, volumes=50))
    expected = ingest(folder, folder.parent / "plain", geometry={"mine": folder.parent / "mine.nii.gz"})
    image.rename(image.with_name(name))
    corpus = add()
    (scan,) = corpus.scans["scan"]
    np.testing.assert_array_equal(corpus.matrix(scan), expected.matrix(f"{RUN}_mine"))
    assert corpus.scans["dead_regions"].tolist() == [1]


def test_every_image_and_person_is_read_or_listed_with_a_reason(folder, add):
    first, odd = paint(folder), paint(folder, "sub-02_task-rest", 1)
    shutil.copy(first, first.with_name(f"{RUN}_desc-smoothed_bold.nii.gz"))
    odd = odd.rename(odd.with_name("sub-02_task-rest_bold_preproc_MNI.nii.gz"))
    (folder / "sub-03" / "anat").mkdir(parents=True)
    with pytest.raises(ParcelleError, match=f"1 file:\n.*{odd.name}: Its name is not"):
        add()
    skipped = add(skip_invalid=True).notes["skipped"]
    assert list(skipped) == [f"sub-02/func/{odd.name}", "sub-03"]
    assert "no preprocessed BOLD" in skipped["sub-03"]
    odd.unlink(), paint(folder, "sub-03_task-rest", 2)
    assert "sub-03" not in add().notes["skipped"]


@pytest.mark.parametrize("pattern", ["*bold.nii.gz", "*.tsv", "*mask.nii.gz"])
@pytest.mark.parametrize("as_link", [False, True])
def test_a_file_that_datalad_has_not_fetched_is_named_as_such(pattern, as_link, folder, add):
    paint(folder, mask=COARSE > 0)
    (file := next(folder.rglob(pattern))).unlink()
    target = "/annex/objects/MD5E-s100--0123.nii.gz"
    file.symlink_to(f"../../.git{target}") if as_link else file.write_text(target)
    with pytest.raises(ParcelleError, match=f"{file.name}: It is only a link.*datalad get"):
        add()


def test_a_parcel_with_only_rounding_noise_is_dead(folder, add):
    image = paint(folder)
    values = nibabel.load(image).get_fdata(dtype=np.float32)
    values[COARSE == 15] = np.random.default_rng(0).normal(0, 1e-6, values[COARSE == 15].shape)
    save(image, values, GRID)
    assert np.flatnonzero(np.isnan(np.diag(add().matrix(f"{RUN}_mine")))).tolist() == [2]


def test_scrubbing_censors_at_its_stored_thresholds_whatever_nilearn_s_defaults(folder, add, monkeypatch):
    presets = sys.modules[load_confounds_strategy.__module__].preset_strategies
    monkeypatch.setitem(
        presets, "scrubbing", presets["scrubbing"] | {"fd_threshold": 0.2, "std_dvars_threshold": 3}
    )
    table = confounds(moved=())
    table.loc[[20, 40], "framewise_displacement"], table.loc[[50, 53], "std_dvars"] = [0.3, 0.6], 2.0
    paint(folder, table=table)
    scans = add(denoise="scrubbing").scans
    assert scans["volumes"].tolist() == [VOLUMES - len([0, 40, 50, 51, 52, 53])]
    assert "over 0.5 mm or standardised DVARS over 1.5" in scans["censoring"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_headers_that_declare_huge_images_are_refused_within_a_cap_on_memory_and_time(tmp_path, folder, add):
    for subject, side in enumerate([400, 900, 30_000]):
        image = paint(folder, f"sub-{subject}")
        header = nibabel.load(image).header
        header.set_data_shape((side, side, side, VOLUMES))
        image.write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    command = ["ingest", folder, "--geometry", f"mine={tmp_path / 'mine.nii.gz'}", "--out", tmp_path / "c"]
    done = run_capped(command, seconds=20)
    assert done.returncode and done.stderr.count("header declares") == 3 and "Traceback" not in done.stderr
