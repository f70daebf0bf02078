import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from parcelle.corpus.store import Corpus
from tests.support.cohorts import tiny_model


def test_a_model_is_a_step_of_a_cross_validated_pipeline(cohort):
    corpus, model = Corpus(cohort), tiny_model(cohort)
    series = [corpus.series(scan)[: 150 - place % 3] for place, scan in enumerate(corpus.scans["scan"])]
    pipeline = make_pipeline(model.transformer(), RidgeClassifierCV(np.logspace(0, 3, 4)))
    assert cross_val_score(pipeline, series, corpus.scans["diagnosis"], scoring="roc_auc").mean() > 0.7
    np.testing.assert_array_equal(
        make_pipeline(model.transformer()).transform(series[:2]), model.embed(series[:2])
    )
