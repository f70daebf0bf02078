"""How often `predict` diagnoses junk and real scans, and what `calibrate` does for another pipeline.

The folder must hold the corpora abide and cni.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import parcelle
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import select
from parcelle.heads.scoring import frozen_recipe, score
from parcelle.heads.site_calibration import calibrated
from parcelle.heads.status import OK, counts_of, statuses
from parcelle.people.training_record import TrainingRecord

JUNK = {
    "white noise": lambda series, random: random.normal(size=series.shape),
    "shuffled regions": lambda series, random: random.permutation(series, axis=1),
    "reversed regions": lambda series, random: series[:, ::-1],
    "10 volumes": lambda series, random: series[:10],
    "five live regions": lambda series, random: series * (series.std(axis=0).argsort()[::-1].argsort() < 5),
}
SCANS, DRAWS, CONTROLS = 100, 50, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    settings = ["train.epochs=0", "targets=[abide]"]
    model = parcelle.load(parcelle.pretrain("default", folder / "abide", "statuses", settings))
    new_sites(model, folder / "abide")
    junk(replace(model, record=TrainingRecord()), parcelle.Corpus(folder / "abide"))
    another_pipeline(folder)


def new_sites(model, corpus):
    """A status draws only on the head's mean scan, so a site is left out by taking that mean without it."""
    head, scans = model.head(), select(corpus)
    for atlas, own in head.atlases.items():
        theirs, shares = scans.on(atlas), {}
        for site in theirs.scans["site"].unique():
            inside = theirs.scans["site"] == site
            without = replace(
                head, atlases={atlas: replace(own, means=mean_connectome(theirs[~inside])[None])}
            )
            shares[site] = statuses(model.backbone, without, theirs[inside])["status"] == OK
        worst = min(shares, key=lambda site: shares[site].mean())
        print(
            f"{atlas}: {pd.concat(shares).mean():.1%} of a new site's scans are ok; "
            f"the least is {shares[worst].mean():.1%}, at {worst}"
        )


def junk(model, corpus):
    random = np.random.default_rng(0)
    for atlas in corpus.atlases:
        real = [
            corpus.series(scan)
            for scan in corpus.scans.query("atlas == @atlas")["scan"].sample(SCANS, random_state=0)
        ]
        for name, spoil in JUNK.items():
            said = model.predict([spoil(each, random) for each in real], atlas)
            print(f"{atlas}, {name}: {said['score'].notna().sum()} of {SCANS} get a score")


def another_pipeline(folder):
    start = parcelle.pretrain("default", folder / "abide", "statuses", ["train.epochs=0"])
    settings = ["data.atlases=[aal]", "data.where=site != 'KKI'", "folds.repeats=1"]
    with tempfile.TemporaryDirectory() as out:
        results = parcelle.finetune("abide", start, folder / "abide", out, settings, register=False)
        model = parcelle.load(Path(out, "model"))
    head, controls = model.head(), select(folder / "cni", "diagnosis == 'control'", ["aal"])
    print(f"CNI's controls on aal: {counts_of(model.predict(controls)['status'])}")
    recipe, found = frozen_recipe(head), []
    for draw in range(DRAWS):
        chosen = np.random.default_rng(draw).permutation(len(controls)) < CONTROLS
        few = controls[chosen]
        local = calibrated(model.backbone, head, few, pd.Series(0, few.scans.index), recipe)
        rest = controls[~chosen]
        called = score(model.backbone, local, rest, recipe).argmax(axis=1)
        ok = (statuses(model.backbone, local, rest)["status"] == OK).to_numpy()
        found.append([(called[ok] == 0).mean(), ok.mean()])
    (specificity, diagnosed), home = (
        np.mean(found, axis=0),
        results.board.estimate("model", "specificity").value,
    )
    print(
        f"Calibrated on {CONTROLS}: {diagnosed:.1%} of the others are ok, "
        f"with specificity {specificity:.3f}; at home {home:.3f}"
    )


if __name__ == "__main__":
    main()
