import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import parcelle
from parcelle.norms.contrasts import LEVEL, contrasts
from parcelle.readers.in_memory import select_arrays

LEVELS = ["a", "b"]


@pytest.fixture(scope="module")
def prepared(normed, arrays):
    """The norm, and the lab's controls as strangers at one site."""
    norm = normed.model.norms.by_atlas["tt"]
    scans = select_arrays(arrays.series[:44], {}, "tt").assign(_batch=0, _group=np.arange(44), _in_ages=True)
    return norm, norm.prepared(scans, arrays.people)


def test_an_unpaired_t_is_that_of_weighted_least_squares_with_a_term_for_each_site(prepared):
    norm, scans = prepared
    site, second = np.arange(44) // 22, np.arange(44) % 3 == 0
    second[:8] = True
    (found,) = contrasts(
        norm, scans.assign(_batch=site, _level=np.array(LEVELS)[1 * second]), "group", LEVELS
    )
    values, scales = norm.departures(scans)
    edges = values[:, norm.measures.connections]
    for own in (site == 0, site == 1):
        squares = np.square(edges[own] - np.average(edges[own], 0, 1 / scales[own])) / scales[own, None]
        scales[own] *= np.mean(squares / norm.variance[norm.measures.connections])
    for edge in (0, 700, 4000):
        fit = sm.WLS(
            edges[:, edge], np.column_stack([second, site == 0, site == 1]).astype(float), 1 / scales
        ).fit()
        expected = fit.params[0], fit.tvalues[0], fit.pvalues[0]
        np.testing.assert_allclose(found.connections.loc[edge, ["difference", "t", "p"]], expected, rtol=1e-3)


def test_shuffled_families_are_seldom_called_different(normed, arrays):
    """Each family is one scan three times over, which would triple the evidence if it were not kept whole."""
    norm, count, random = normed.model.norms.by_atlas["tt"], 24, np.random.default_rng(0)
    family = np.arange(3 * count) % count
    scans = select_arrays([arrays.series[at] for at in family], {}, "tt").assign(
        _batch=0, _group=family, _in_ages=True
    )
    scans = norm.prepared(scans, arrays.people.iloc[family].reset_index(drop=True))
    claims = []
    for _ in range(40):
        levels = random.permutation(LEVELS * (count // 2))[family]
        (found,) = contrasts(norm, scans.assign(_level=levels), "group", LEVELS)
        claims.append([(found.connections["q"] <= LEVEL).any(), (found.networks["p"] <= LEVEL).any()])
    assert np.any(claims, axis=1).mean() <= 0.125


def test_visits_are_compared_in_pairs_and_need_no_controls(normed, arrays):
    before, after = (
        [each[:60] for each in arrays.series[:20]],
        [each[60:].copy() for each in arrays.series[:20]],
    )
    networks = np.array(normed.model.atlases["tt"].geometry.networks)
    for each in after:
        each[:, networks == "Vis"] += each[:, networks == "Vis"].mean(axis=1, keepdims=True)
    visits = pd.DataFrame({"visit": [2] * 20 + [10] * 20})
    found = normed.model.deviations(
        before + after, "tt", subjects=[*range(20)] * 2, phenotypes=visits, by="visit"
    )
    (contrast,) = found.contrasts
    assert set(found.people["status"]) == {"shifted"}
    assert (contrast.paired, contrast.reference, contrast.people) == (True, "2", (20, 20))
    strongest = contrast.networks.loc[contrast.networks["t"].idxmax()]
    assert (strongest["network_a"], strongest["network_b"]) == ("Vis", "Vis") and strongest["p"] < 0.01
    first, second = (
        [np.arctanh(np.corrcoef(each.T)[np.triu_indices(97, 1)]) for each in side] for side in (before, after)
    )
    assert np.corrcoef(contrast.connections["t"], stats.ttest_rel(second, first).statistic)[0, 1] > 0.99


def test_groups_from_different_sites_are_refused(normed, arrays):
    people = arrays.people[:20].assign(site=["x", "y"] * 10, arm=["a", "b"] * 10)
    with pytest.raises(parcelle.ParcelleError, match="different sites cannot be compared"):
        normed.model.deviations(arrays.series[:20], "tt", phenotypes=people, by="arm")
