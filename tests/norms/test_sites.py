import numpy as np
import pytest
from scipy import stats

from parcelle.atlases.atlas import Atlas
from parcelle.corpus.moments import Moments
from parcelle.norms.measures import Measures
from parcelle.norms.sites import SiteNorm

REGIONS, EDGES = 40, 780


def site(random, controls, offset=0.3, spread=1.0):
    """Gaussian people at a site with its own offsets and spread: the fit to `controls` of them, and 50 others."""
    measures = Measures(Atlas("test", REGIONS), random.uniform(0, 1, EDGES))
    count = measures.networks.stop
    own = spread * np.exp(random.normal(0, 0.14, count))
    people = random.normal(0, offset, count) + own * random.normal(size=(controls + 50, count))
    moments = Moments.of(people[:controls], np.ones(controls), np.ones(controls))
    return SiteNorm.fit(moments, measures, np.ones(count), np.full(EDGES, 0.09)), people[controls:]


@pytest.mark.parametrize(
    ("controls", "offset", "spread"), [(3, 0.3, 1), (10, 0.3, 1), (10, 3, 0.4), (60, 0.3, 2)]
)
def test_new_healthy_people_get_standard_normal_z(controls, offset, spread):
    fitted, others = site(np.random.default_rng(0), controls, offset, spread)
    z = fitted.z(others, np.ones(50))[:, :EDGES]
    assert np.mean(np.abs(z) > 1.96) == pytest.approx(0.05, abs=0.01)
    assert z.std() == pytest.approx(1, abs=0.04)


def test_controls_count_for_more_as_there_are_more_of_them():
    errors = [
        site(np.random.default_rng(0), count)[0].offset_variance[:EDGES].mean() for count in (3, 10, 60)
    ]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] < 1 / 3 / 2 and errors[2] == pytest.approx(1 / (60 + 1 / 0.09), rel=0.15)


def test_z_has_the_tail_of_students_t():
    freedom, t = np.array([3.0, 12, 40]), np.array([[-9, 0.3, 5.5]])
    z = SiteNorm(np.zeros(3), np.zeros(3), np.ones(3), freedom).z(t, np.ones(1))
    np.testing.assert_allclose(z, stats.norm.ppf(stats.t.cdf(t, freedom)), atol=1e-4)
