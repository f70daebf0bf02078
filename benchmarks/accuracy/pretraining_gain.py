"""What pretraining without labels adds at 50 labels, against the number of people in it. Both encoders are frozen.

The folder must hold the corpora abide, cni, qtab, pni, neurocon, fcon1000 and stages, all with geometry.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from parcelle.core.storage import Location
from parcelle.corpus.selection import select
from parcelle.evaluation.metrics import measure
from parcelle.heads.feature_sets import embedding_features
from parcelle.heads.probe import Probe
from parcelle.models.catalogue import load_config
from parcelle.pretraining.preparation import Pretraining
from parcelle.study.folds import subsample
from parcelle.study.recipe import load_recipe
from parcelle.study.study import build_study
from parcelle.study.target import Prediction
from parcelle.training.loop import Callbacks

COHORTS = ["abide", "cni", "qtab", "pni", "neurocon", "fcon1000", "stages"]
LEFT_OUT = [["abide"], ["cni", "qtab", "pni"]]
PEOPLE, LABELS, DRAWS = (100, 300, 1000, None), 50, 50
NO_KKI = "cohort != 'abide' or site != 'KKI'"  # Some of that site's children are in cni too.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, rows = parser.parse_args().folder, []
    print(f"| Task | Untrained | {' | '.join(str(each or 'All') for each in PEOPLE)} |\n" + "|---" * 6 + "|")
    for targets in LEFT_OUT:
        scans = select([folder / name for name in COHORTS if name not in targets], NO_KKI)
        backbones = [pretrained(scans, people) for people in PEOPLE]
        print(f"All is {scans.scans['person'].nunique():,} people.")
        for cohort in targets:
            for recipe in ["abide"] * (cohort == "abide") + ["age", "sex"]:
                study = build_study(select(folder / cohort), load_recipe(recipe))
                if study.people >= LABELS + 20:
                    rows.append(scores(study, [backbones[0].twin(), *backbones]))
                    print(f"| {recipe} in {cohort} | {cells(rows[-1])} |", flush=True)
    print(f"| Mean | {cells(np.mean(rows, axis=0), intervals=True)} |")


def pretrained(scans, people):
    share = min(1, (people or np.inf) / scans.scans["person"].nunique())
    run = Pretraining(load_config("default", [f"data.fraction={share}", "cluster.engine=torch"]), scans)
    with tempfile.TemporaryDirectory() as scratch:
        return run.model(run.job(Location.of(scratch)).run_here(Callbacks())).backbone


def scores(study, backbones):
    """[draws, encoders]: the AUC or r on everyone who is not in the draw."""
    target, labels, everyone, atlases = (
        study.target,
        study.labels,
        np.arange(len(study.units)),
        study.scans.atlases,
    )
    backbones = [each.covering(atlases) for each in backbones]
    features = {
        name: [each.slim() for each in embedding_features(study.scans.on(name), backbones)]
        for name in atlases
    }
    probes = [Probe(study, {name: features[name][at] for name in atlases}) for at in range(len(backbones))]
    found = np.empty((DRAWS, len(probes)))
    for draw, at in np.ndindex(found.shape):
        train = subsample(
            study, everyone, labels, LABELS / study.people, np.random.default_rng(draw), least=2
        )
        test = np.setdiff1d(everyone, train)
        said = Prediction(probes[at].fit(train, labels).scores[test], target.prior(labels))
        found[draw, at] = measure(target, labels[test], said, np.ones((1, len(test))))[
            "auc" if target.classes else "r"
        ][0]
    return found


def cells(found, intervals=False):
    gains = found[:, 1:] - found[:, :1]
    reach = stats.t.ppf(0.975, DRAWS - 1) * stats.sem(gains)
    shown = [
        f"{gain:+.3f}" + f" ± {half:.3f}" * intervals
        for gain, half in zip(gains.mean(axis=0), reach, strict=True)
    ]
    return " | ".join([f"{found[:, 0].mean():.3f}", *shown])


if __name__ == "__main__":
    main()
