"""What other cohorts add to an autoencoder of 100 new people, and how much of that is PCA's.

python -m benchmarks.accuracy.geometry_pooling NEW:ATLAS OTHER:ATLAS... [--where FILTER] [--set key=value ...]

Each argument is a corpus with one of its atlases. 100 people of the first train, and its other people are scored,
but for relatives of those 100. People of the other corpora who seem to be in the first too are left out.
"""

import argparse
import copy
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils.extmath import randomized_svd

from parcelle.connectome.components import PrincipalComponents
from parcelle.connectome.correlation import MeanConnectome, pack, present_pairs
from parcelle.connectome.parcellation import mix
from parcelle.core.process import keep_freed_memory
from parcelle.corpus.selection import Selection, select
from parcelle.graph.batch import Features, GraphBatch
from parcelle.models.autoencoder.coarse_input import CoarseInput
from parcelle.models.autoencoder.config import ReconstructionConfig
from parcelle.models.autoencoder.encoder import correlations
from parcelle.models.autoencoder.factors import FactorModel
from parcelle.models.backbone import Backbone
from parcelle.models.base import Encoder, Losses, Objective, weighted_mean
from parcelle.models.catalogue import load_config
from parcelle.people.groups import groups
from parcelle.training.in_memory import fit_in_memory

PEOPLE = 100
SHARE = 1 / 3
"""Of the training weight, which the new cohort gets."""


class FactorsAlone(Objective):
    """The autoencoder without its networks."""

    def __init__(self, factors: FactorModel, ridge: float) -> None:
        super().__init__()
        self.encoder, self.factors, self.ridge = Encoder(), factors, ridge

    def forward(self, batch: GraphBatch) -> Losses:
        target, pairs = correlations(batch)
        error = weighted_mean(
            (self.factors.decode(self.factors.encode(target, pairs)) - target).square(), pairs
        )
        return {
            "loss": error + 2 * self.ridge * self.factors.loadings.square().sum(dim=0).mean(),
            "matrix": error,
        }


def split(arguments: argparse.Namespace) -> tuple[Selection, Selection, Selection]:
    """The new cohort's training scans, its test scans, and the other cohorts' scans."""
    corpora, atlases = zip(*(each.rsplit(":", 1) for each in arguments.corpora), strict=True)
    if atlases[0] in atlases[1:]:
        raise SystemExit("Scans are carried atlas by atlas, so the new cohort needs an atlas of its own.")
    scans = select(corpora, arguments.where)
    scans = scans[scans.scans["atlas"] == np.array(atlases)[scans.scans["_source"]]]
    group, new = pd.Series(groups(scans), scans.scans.index), scans.scans["_source"] == 0
    people = scans.scans["person"][new].groupby(group).unique().sample(frac=1, random_state=arguments.seed)
    fit = scans.scans["person"].isin(people.explode()[:PEOPLE])
    return scans[fit], scans[new & ~group.isin(group[fit])], scans[~group.isin(group[new])]


def pca_errors(mean: np.ndarray, rows: np.ndarray, latents: int, test: Features) -> np.ndarray:
    """Over all entries, as the autoencoder's are. `rows` are centred and weighted."""
    pca = PrincipalComponents(mean, randomized_svd(rows, latents, n_oversamples=50, random_state=0)[2])
    known = present_pairs(test["present"])
    errors = (pca.rebuild(pca.scores(test["triangle"], known)) - test["triangle"]) * known
    return 2 * np.square(errors).sum(axis=1) / test["present"].sum(axis=1) ** 2


def centred(triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
    mean = MeanConnectome(present.shape[1]).add(triangles, present).matrix()
    return (triangles - pack(mean)) * present_pairs(present)


def errors(
    config: ReconstructionConfig, fit: Selection, test: Selection, others: Selection, networks: bool
) -> Iterator[tuple[str, np.ndarray]]:
    (atlas,), settings = fit.atlases, config.autoencoder
    (weight,) = config.data.weights.values()
    pool = replace(fit, scans=pd.concat([fit.scans, others.scans]))
    readers = CoarseInput.fit_all(config, pool, {})
    training = {name: reader.read(pool.on(name)) for name, reader in readers.items()}
    tested, mean = readers[atlas].read(test), readers[atlas].arrays["mean"]

    own = weight**0.5 * centred(training[atlas]["triangle"], training[atlas]["present"])
    read = {name: others.on(name).read() for name in others.atlases}
    mixed = [
        centred(*mix(each.triangles, each.present, readers[name].arrays["members"]))
        for name, each in read.items()
    ]
    carried = [centred(training[name]["triangle"], training[name]["present"]) for name in others.atlases]
    for name, rows in (
        (f"PCA of the {PEOPLE}", [own]),
        ("PCA with the other cohorts, each less its mean", [own, *mixed]),
        ("PCA with the other cohorts, carried", [own, *carried]),
    ):
        yield name, pca_errors(mean, np.concatenate(rows), settings.latents, tested)

    training[atlas] = {key: array.repeat(int(weight), axis=0) for key, array in training[atlas].items()}
    backbone = Backbone.untrained(config, readers)
    alone = FactorsAlone(copy.deepcopy(backbone.objective.encoder.factors[atlas]), settings.factor_ridge)
    fit_in_memory(alone, config.train, config.seed, training)
    yield "The factor model alone", backbone.apply(lambda batch: alone(batch)["matrix"], atlas, tested)
    if networks:
        fit_in_memory(backbone.objective, config.train, config.seed, training)
        yield (
            "The autoencoder",
            backbone.apply(lambda batch: backbone.objective(batch)["matrix"], atlas, tested),
        )


def gain(ours: pd.Series, theirs: pd.Series) -> str:
    """How much lower our error is, with a 95% interval over the test people."""
    gains = 100 * (theirs - ours) / theirs.mean()
    return f"{gains.mean():.1f}% ± {stats.t.ppf(0.975, len(gains) - 1) * gains.sem():.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="+", metavar="CORPUS:ATLAS")
    parser.add_argument("--where", metavar="FILTER")
    parser.add_argument("--set", nargs="*", default=[], metavar="key=value")
    parser.add_argument("--seed", type=int, default=0, help="for the choice of the 100 people")
    parser.add_argument(
        "--no-networks", action="store_true", help="stop at the factor model, which takes seconds"
    )
    arguments = parser.parse_args()
    keep_freed_memory()
    fit, test, others = split(arguments)
    (atlas,), (cohort,) = fit.atlases, fit.scans["cohort"].unique()
    weight = max(round(SHARE / (1 - SHARE) * len(others) / len(fit)), 1)
    settings = [f"autoencoder.carry_to={atlas}", f"data.weights={{{cohort}: {weight}}}", "train.epochs=3"]
    config = load_config("autoencoder", [*settings, "train.patience=null", *arguments.set])
    assert isinstance(config, ReconstructionConfig)
    counts = (each.scans["person"].nunique() for each in (fit, test, others))
    print("{} people train and {} are scored. The other cohorts have {}.".format(*counts), *settings)
    print(
        f"\n| | MSE | Below PCA of the {PEOPLE} | Below the row above | CPU seconds |\n|---|---|---|---|---|"
    )
    rows: list[pd.Series] = []
    for name, found in errors(config, fit, test, others, not arguments.no_networks):
        rows.append(pd.Series(found).groupby(test.scans["person"].to_numpy()).mean())
        gains = (gain(rows[-1], each) if len(rows) > 1 else "" for each in (rows[0], rows[-2:][0]))
        print(
            f"| {name} | {rows[-1].mean():.5f} | {' | '.join(gains)} | {time.process_time():.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
