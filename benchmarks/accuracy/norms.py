"""Norms at sites that they never saw, each with ten local controls, beside those controls alone and PCNtoolkit.

python -m benchmarks.accuracy.norms CORPORA

The folder must hold the corpora abide and cni. PCNtoolkit's row needs the package pcntoolkit.
"""

import argparse
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from parcelle.corpus.moments import Moments
from parcelle.corpus.selection import select
from parcelle.norms.contrasts import LEVEL, contrasts
from parcelle.norms.measures import fisher_z
from parcelle.norms.norms import Norms, covariates_of, healthy_scans, with_sites_and_kin
from parcelle.norms.scores import EXTREME
from parcelle.norms.sites import SiteNorm
from parcelle.study.recipe import PLAIN_RECIPE

NORM_SITES = ["NYU", "UM_1", "UM_2", "USM", "OLIN", "SDSU", "SBL", "CMU"]
NEW_SITES = ["PITT", "UCLA_1", "MAX_MUN", "CALTECH", "OHSU"]
HEALTHY = "diagnosis == 'control'"
CONTROLS, DRAWS, SAMPLED, SHUFFLES = 10, 20, 40, 100


def new_site(norm, scans, random):
    """For each draw of ten controls: the other controls' z and log loss, and how the deviation tells the patients."""
    table, measures, rows = scans.scans, norm.measures, []
    departures, scales = norm.departures(norm.prepared(scans, covariates_of(scans, PLAIN_RECIPE)))
    values, edges = fisher_z(scans.read(), np.zeros(len(scans))), measures.connections
    healthy = (table["diagnosis"] == "control").to_numpy()
    for _ in range(DRAWS):
        local, others = np.split(random.permutation(np.flatnonzero(healthy)), [CONTROLS])
        site = fitted(norm, departures, scales, local)
        z, spread = site.z(departures, scales), site.spread(scales[others])
        some = random.choice(edges.stop, 1000)
        ours = stats.t(site.freedom[some], site.offset[some], spread[:, some])
        mean, deviation = np.nanmean(values[local][:, some], 0), np.nanstd(values[local][:, some], 0, ddof=1)
        alone = values[others][:, some]
        overall = np.sqrt(np.nanmean(z[:, edges] ** 2, axis=1))
        plain = np.nanmean(((values[:, some] - mean) / deviation) ** 2, axis=1)
        motion = table.get("motion", pd.Series(np.nan, table.index)).to_numpy(float)
        rows.append(
            {
                "controls": len(others),
                **{
                    name: extreme(z[others, getattr(measures, name)])
                    for name in ("connections", "regions", "networks")
                },
                "connections, local alone": extreme((alone - mean) / deviation),
                "log loss": -np.nanmean(ours.logpdf(departures[others][:, some])),
                "local alone": -np.nanmean(stats.norm.logpdf(alone, mean, deviation)),
                "local alone, as t": -np.nanmean(
                    stats.t.logpdf(alone, CONTROLS - 1, mean, deviation * 1.1**0.5)
                ),
                "AUC": auc(overall[~healthy], overall[others]),
                "AUC, local alone": auc(plain[~healthy], plain[others]),
                "AUC, motion": auc(motion[~healthy], motion[others]),
            }
        )
    return pd.DataFrame(rows).mean()


def fitted(norm, departures, scales, local):
    controls = Moments.of(departures[local], scales[local], np.ones(len(local)))
    return SiteNorm.fit(controls, norm.measures, norm.variance, norm.between)


def extreme(z):
    return np.sum(np.abs(z) > EXTREME) / np.isfinite(z).sum()


def auc(patients, controls):
    return stats.mannwhitneyu(patients, controls).statistic / len(patients) / len(controls)


def beside_pcntoolkit(norm, home, new):
    """Log loss on a sample of connections. Its regression gets the norms' people and the same local controls."""
    import xarray
    from pcntoolkit import BLR, BsplineBasisFunction

    tables, values, ours, random = [], [], [], np.random.default_rng(0)
    some = random.choice(len(norm.mean), SAMPLED, replace=False)
    for scans in (home, *new):
        people = covariates_of(scans, PLAIN_RECIPE)
        local = np.ones(len(scans), bool) if scans is home else random.permutation(len(scans)) < CONTROLS
        tables.append(people.assign(site=scans.scans["site"], train=local))
        values.append(fisher_z(scans.read(), np.zeros(len(scans)))[:, some])
        if scans is not home:
            departures, scales = norm.departures(norm.prepared(scans, people))
            site = fitted(norm, departures, scales, np.flatnonzero(local))
            expected = stats.t(site.freedom[some], site.offset[some], site.spread(scales[~local])[:, some])
            ours.append(-expected.logpdf(departures[~local][:, some]))
    table, values = pd.concat(tables, ignore_index=True), np.vstack(values)
    numbers = pd.DataFrame(
        {
            "age": table["age"],
            "sex": 1.0 * (table["sex"] == table["sex"][0]),
            "motion": np.log(table["motion"].astype(float)),
        }
    )
    numbers = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
    sites, names = pd.factorize(table["site"])
    losses = {"parcelle": np.nanmean(np.vstack(ours))}
    for title, spread in (("PCNtoolkit", False), ("PCNtoolkit, with a model of the spread", True)):
        found = []
        for column in values.T:
            centre, scale = np.nanmean(column[table["train"]]), np.nanstd(column[table["train"]])
            train, test = (
                [
                    xarray.DataArray(each[rows])
                    for each in (numbers, sites[:, None], (column - centre) / scale)
                ]
                for rows in (table["train"] & ~np.isnan(column), ~table["train"] & ~np.isnan(column))
            )
            model = BLR(
                fixed_effect=True,
                heteroskedastic=spread,
                fixed_effect_var=spread,
                basis_function_mean=BsplineBasisFunction(basis_column=0, degree=3, nknots=5),
            )
            model.fit(*train[:2], {"site": {name: at for at, name in enumerate(names)}}, train[2])
            found.extend(np.log(scale) - model.elemwise_logp(*test).values)
        losses[title] = np.mean(found)
    return losses


def shuffled_groups(norm, scans):
    """The shares of draws in which groups that were shuffled within sites differ in a connection, or in a pair."""
    scans = with_sites_and_kin(scans, PLAIN_RECIPE).assign(_in_ages=True)
    scans, claims = norm.prepared(scans, covariates_of(scans, PLAIN_RECIPE)), []
    for random in map(np.random.default_rng, range(SHUFFLES)):
        levels = scans.scans.groupby("_batch")["diagnosis"].transform(random.permutation)
        (found,) = contrasts(norm, scans.assign(_level=levels), "diagnosis", sorted(set(levels)))
        claims.append([(found.connections["q"] <= LEVEL).any(), (found.networks["p"] <= LEVEL).any()])
    return dict(
        zip(
            ("connections", "networks", "either"),
            [*np.mean(claims, 0), np.any(claims, 1).mean()],
            strict=True,
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    folder, random = parser.parse_args().corpora, np.random.default_rng(0)
    warnings.simplefilter("ignore")  # A dead region leaves empty slices.
    home = healthy_scans(select(folder / "abide", f"site in {NORM_SITES}"), HEALTHY)
    norms, cni = Norms.fit(home), select(folder / "cni")
    abide = select(folder / "abide", f"site in {NEW_SITES}")
    ages = norms.by_atlas["ho"].covariates.ages
    abide = abide[abide.scans["age"].between(*ages)]
    print(f"Norms of {norms.by_atlas['ho'].people} people, aged {ages[0]} to {ages[1]}.")
    from_ho, rows = Norms({"ho": norms.by_atlas["ho"]}), {}
    for name, scans, source in [
        *((f"ABIDE, {atlas}", abide.on(atlas), norms) for atlas in abide.atlases),
        *((f"cni, {atlas}", cni.on(atlas), norms) for atlas in cni.atlases),
        ("ABIDE, cc200 from ho", abide.on("cc200"), from_ho),
    ]:
        norm = source.on(*scans.atlases.values())
        sites = pd.DataFrame(
            [
                new_site(norm, scans[scans.scans["site"] == site], random)
                for site in scans.scans["site"].unique()
            ]
        )
        rows[name] = sites.mul(sites["controls"], axis=0).sum(min_count=1) / sites["controls"].sum()
    print(pd.DataFrame(rows).drop("controls").round(3).to_string(), flush=True)
    for name, scans in (("ABIDE", abide.on("ho")), ("cni", cni.on("aal")[np.arange(240) < 40])):
        print(
            f"Shuffled groups, {name}:",
            shuffled_groups(norms.on(*scans.atlases.values()), scans),
            flush=True,
        )
    if find_spec("pcntoolkit"):
        new = [abide[abide.scans["site"] == site] for site in NEW_SITES] + [cni]
        new = [each[each.scans["diagnosis"] == "control"].on("cc200") for each in new]
        print("Log loss on cc200:", beside_pcntoolkit(norms.by_atlas["cc200"], home.on("cc200"), new))


if __name__ == "__main__":
    main()
