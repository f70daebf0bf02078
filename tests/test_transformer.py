import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import parcelle
from parcelle.connectome.correlation import pack
from parcelle.connectome.matrix_functions import log_connectivity
from parcelle.corpus.selection import select
from parcelle.corpus.store import Corpus
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config
from parcelle.models.rows import ConnectivityRows
from tests.support.cohorts import tiny_model


def test_a_model_is_a_step_of_a_cross_validated_pipeline(cohort):
    corpus, model = Corpus(cohort), tiny_model(cohort)
    series = [corpus.series(scan)[: 150 - place % 3] for place, scan in enumerate(corpus.scans["scan"])]
    pipeline = make_pipeline(model.transformer(), RidgeClassifierCV(np.logspace(0, 3, 4)))
    assert cross_val_score(pipeline, series, corpus.scans["diagnosis"], scoring="roc_auc").mean() > 0.7
    np.testing.assert_array_equal(
        make_pipeline(model.transformer()).transform(series[:2]), model.embed(series[:2])
    )


@pytest.fixture(scope="module")
def series(cohort):
    corpus = Corpus(cohort)
    return [corpus.series(scan) for scan in corpus.scans["scan"]]


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_valid_tag_types",
        "check_estimator_repr",
        "check_no_attributes_set_in_init",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_mixin_order",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_fit_returns_self",
        "check_dont_overwrite_parameters",
        "check_fit_score_takes_y",
        "check_pipeline_consistency",
        "check_estimators_pickle",
        "check_dict_unchanged",
        "check_fit_idempotent",
        "check_methods_sample_order_invariance",
        "check_readonly_memmap_input",
    ],
)
def test_it_passes_the_checks_of_scikit_learn_that_need_no_table(check, cohort, series, monkeypatch):
    """Each row of the check's own table is replaced by a scan."""
    scans = np.array(series * 2)
    monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_X", lambda _, X, **__: scans[: len(X)])
    getattr(estimator_checks, check)("Embedder", tiny_model(cohort).transformer())


def test_features_have_names_and_a_clone_keeps_its_output_format(cohort, series):
    transformer = tiny_model(cohort).transformer().set_output(transform="pandas")
    table = clone(transformer).fit_transform(series[:3])
    assert list(table) == list(transformer.get_feature_names_out())
    np.testing.assert_array_equal(table, transformer.model.embed(series[:3]))
    with pytest.raises(parcelle.ParcelleError, match="These scans have 7 regions"):
        transformer.fit([series[0][:, :7]])


def test_weights_on_connections_give_the_linear_models_scores(tmp_path):
    """An embedding has a fixed length, so a scan's two scores differ by a factor that all weights share."""
    scans, config = (
        select(parcelle.synth(tmp_path / "c", 4, atlases=["aal"]), "dead_regions == 0"),
        load_config("default"),
    )
    backbone = Backbone.untrained(config, {"aal": ConnectivityRows.fit(config, scans)})
    backbone.objective.encoder.shared.spread.data.normal_(std=0.1)
    model, read = Model(backbone), scans.read()
    embeddings = model.embed(scans)
    weights = np.random.default_rng(0).normal(size=(3, embeddings.shape[1]))
    found = model.transformer().weights_to_connections(weights)
    assert found.shape == (3, 116, 116) and np.array_equal(found, found.mT)
    factors = log_connectivity(read.triangles, read.present) @ pack(found).T / (embeddings @ weights.T)
    np.testing.assert_allclose(factors / np.abs(factors[:, :1]), 1, rtol=0.01)


def test_through_a_network_the_weights_need_scans_and_find_the_connections_that_differ(cohort, series):
    transformer, patient = tiny_model(cohort).transformer(), Corpus(cohort).scans["diagnosis"] == "patient"
    weights = make_pipeline(transformer, RidgeClassifierCV()).fit(series, patient)[-1].coef_.ravel()
    with pytest.raises(parcelle.ParcelleError, match="not linear"):
        transformer.weights_to_connections(weights)
    with pytest.raises(parcelle.ParcelleError, match="an embedding has"):
        transformer.weights_to_connections(weights[1:], series)
    triangles = select(cohort).read().triangles
    difference = triangles[patient].mean(axis=0) - triangles[~patient].mean(axis=0)
    assert np.corrcoef(pack(transformer.weights_to_connections(weights, series)), difference)[0, 1] > 0.3
