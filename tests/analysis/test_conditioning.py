from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from parcelle.analysis.audit import class_membership
from parcelle.analysis.autoencoder import Autoencoder
from parcelle.analysis.conditioning import Condition, people_to_hide_among
from parcelle.analysis.generation import Generation
from parcelle.analysis.generator import Generator, fit_generator
from parcelle.connectome.correlation import pack
from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.model import Model
from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config
from parcelle.people.groups import groups
from parcelle.privacy.membership import LIMIT
from parcelle.privacy.stored_parts import Split
from parcelle.workflows.synth import synth

SMALL = [
    "autoencoder.latents=4",
    "autoencoder.gradients=2",
    "autoencoder.encoder.layers=1",
    "autoencoder.diffusion={epochs: 1, steps: 100}",
]
MEMBER = np.arange(400) < 240


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return select(
        synth(tmp_path_factory.mktemp("classes") / "corpus", 400, regions=8, sites=1, volumes=60).location
    )


@pytest.fixture(scope="module")
def generator(scans):
    config, training = load_config("autoencoder", SMALL), scans[MEMBER]
    model = Model(Backbone.untrained(config, CoarseInput.fit_all(config, training, {})))
    return Generator.of(Autoencoder(fit_generator(model, training, scans[~MEMBER]), "synthetic8"))


@pytest.fixture(scope="module")
def latents(scans, generator):
    return generator.normalise(np.concatenate([block.latents for block in generator.model.encode(scans)]))


def fit(generator, scans, labels, classes=(), anonymous=True, detail=False):
    return Condition.fit(
        generator, Split(scans.assign(kind=labels), MEMBER), "kind", classes, anonymous, detail
    )


def test_a_class_that_is_the_upper_quarter_of_a_latent_is_drawn_from_there(generator, scans, latents):
    edge = stats.norm.ppf(0.75)
    condition = fit(generator, scans, np.where(latents[:, 1] > edge, "high", "low"))
    drawn, _, labels = map(np.concatenate, zip(*condition.sample(600, 0), strict=True))
    means = [generator.normalise(drawn[labels == name]).mean(axis=0) for name in ("high", "low")]
    expected = np.outer([1 / 0.25, -1 / 0.75], [0, stats.norm.pdf(edge), 0, 0])
    np.testing.assert_allclose(means, expected, atol=0.25)


def test_detail_keeps_a_difference_that_the_latents_miss(generator, scans, latents):
    edges, design = scans.read().triangles, np.column_stack([np.ones(400), latents])
    hidden = (edges - design @ np.linalg.lstsq(design, edges)[0])[:, 5]
    gaps = []
    for detail in (False, True):
        condition = fit(generator, scans, np.where(hidden > 0, "high", "low"), detail=detail)
        _, matrices, labels = map(np.concatenate, zip(*condition.sample(400, 0), strict=True))
        gaps.append(pack(matrices)[labels == "high", 5].mean() - pack(matrices)[labels == "low", 5].mean())
    real = edges[hidden > 0, 5].mean() - edges[hidden <= 0, 5].mean()
    np.testing.assert_allclose(np.array(gaps) / real, [0, 1], atol=0.3)


def test_relatives_are_one_group_by_a_usual_column_or_a_named_one(scans):
    related = scans.assign(family_id=np.arange(400) // 2, kin=np.arange(400) // 4)
    assert [groups(related, named).count for named in (None, {"kin": related.scans["kin"]})] == [200, 100]


def test_a_small_class_is_refused_and_leaves_no_trace_in_the_others(generator, scans):
    labels = np.where(np.arange(400) < 6, "rare", scans.scans["diagnosis"])
    with pytest.raises(
        ParcelleError, match=r"needs 14 unrelated .* rare has 6. You can choose among control, patient"
    ):
        fit(generator, scans, labels)
    with pytest.raises(ParcelleError, match="there must be two"):
        fit(generator, scans, np.where(labels == "rare", "rare", "common"), ["common"])
    with pytest.raises(ParcelleError, match="control has 4"):
        fit(generator, scans.assign(family=np.arange(400) // 60), scans.scans["diagnosis"])
    beside, without = (
        fit(generator, scans, each, ["patient"]).classifier
        for each in (labels, np.where(labels == "rare", None, labels))
    )
    np.testing.assert_array_equal(beside.coef_, without.coef_)
    assert "rare" in fit(generator, scans, labels, anonymous=False).classes


def test_the_mean_of_the_smallest_class_is_traced_at_the_limit():
    people = np.random.default_rng(0).normal(size=(2, 200, people_to_hide_among(16), 16))
    scores = (people * people[0].mean(axis=1, keepdims=True)).sum(axis=3).ravel()
    assert roc_auc_score(np.arange(len(scores)) < len(scores) / 2, scores) == pytest.approx(LIMIT, abs=0.01)


def test_classes_that_mark_their_training_people_fail_the_membership_test(generator, scans, latents):
    by_chance = np.where(np.arange(400) // 2 % 2, "a", "b")
    assert {test.verdict for test in class_membership(fit(generator, scans, by_chance))} == {"passed"}
    marked = fit(generator, scans, np.where(MEMBER, np.where(latents[:, 0] > 0, "a", "b"), by_chance))
    bundle = generator.model.bundle
    passed = [{"part": "generated mean", "atlas": "synthetic8", "auc": 0.5, "members": 99, "held_out": 99}]
    model = Autoencoder(replace(bundle, facts={"membership": passed}), "synthetic8")
    with pytest.raises(ParcelleError, match=r"of class . on synthetic8: AUC 0.[789]"):
        Generation(replace(generator, model=model), 10, 0, None, condition=marked).require_anonymous()
