"""What was ingested, as a model and a recipe see it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.workflows.ingest import ingest
from tests.support.cohorts import study_of, tiny_model

NAMES = list("abcdefghijkl")


@pytest.fixture
def embed(series, save, run, tmp_path):
    """Ingests one table and embeds it with a model whose regions are NAMES."""
    ingest([series() for _ in range(8)], tmp_path / "training", atlas="toy", subjects=range(8), labels=NAMES)
    model = tiny_model(tmp_path / "training")

    def embedding(table, **options):
        save("sub-1.csv", table, **options)
        ((_, embeddings),) = model.backbone.embed_blocks(select(run(atlas="toy").location))
        return embeddings

    return embedding


def test_the_order_of_labelled_regions_does_not_change_an_embedding(embed, series):
    table = pd.DataFrame(series(), columns=NAMES)
    expected = embed(table)
    assert_allclose(embed(table.iloc[:, ::-1]), expected, atol=1e-5)
    assert_allclose(embed(table, header=False), expected, atol=1e-5)
    assert not np.allclose(embed(table.iloc[:, ::-1], header=False), expected, atol=1e-2)


def test_a_region_that_is_absent_is_masked_like_one_that_is_dead(embed, series):
    table = pd.DataFrame(series(), columns=NAMES)
    assert_allclose(embed(table.drop(columns="e")), embed(table.assign(e=np.nan)), atol=1e-5)


def test_other_labels_than_the_models_are_refused(embed, series):
    with pytest.raises(ParcelleError, match=r"lack \(l\), and they have others \(z\)"):
        embed(pd.DataFrame(series(), columns=[*NAMES[:-1], "z"]))


def test_the_abide_recipe_reads_abides_own_table(shared, series, save, run, tmp_path):
    published = pd.read_csv(shared / "formats/abide-phenotypes.csv", dtype=str)
    table = pd.concat([published] * 20, ignore_index=True)
    table["SUB_ID"] = table["subject"] = 50001 + table.index
    table.to_csv(tmp_path / "phenotypes.csv", index=False)
    for subject in table["SUB_ID"]:
        save(f"Pitt_{subject:07d}_rois_toy.1D", series())
    study = study_of(run(tmp_path / "phenotypes.csv").location, recipe="abide")
    assert study.labels.tolist() == (table["DX_GROUP"] == "1").astype(int).tolist()
    assert set(study.units["site"]) == {"PITT", "NYU"}
