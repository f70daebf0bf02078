"""Which real, damaged and junk scans `predict` answers, and how far its answers move.

The folder must hold the corpora abide and cni. The heads learn from two thirds of ABIDE, and are tried on the rest.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import parcelle
from parcelle.corpus.selection import select
from parcelle.heads.scoring import frozen_recipe, score
from parcelle.heads.site_calibration import calibrated
from parcelle.heads.status import OK, counts_of, statuses
from parcelle.people.training_record import TrainingRecord
from parcelle.readers.in_memory import select_arrays

JUNK = {
    "white noise": lambda series, random: random.normal(size=series.shape),
    "shuffled regions": lambda series, random: random.permutation(series, axis=1),
    "reversed regions": lambda series, random: series[:, ::-1],
    "10 volumes": lambda series, random: series[:10],
    "five live regions": lambda series, random: series * (series.std(axis=0).argsort()[::-1].argsort() < 5),
}
DEAD, VOLUMES = (10, 30, 60), (35, 65, 80, 110, 150)
DRAWS, CONTROLS = 50, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", type=Path, help="a folder that keeps the models between runs")
    parser.add_argument("parts", nargs="*", default=["checks", "carried", "tuned", "calibration"])
    options = parser.parse_args()
    abide = options.folder / "abide"
    tested = sorted(set(parcelle.Corpus(abide).scans["subject"]))[1::3]
    carried, *tuned = trained(abide, tested, options.models)
    scans = select(abide, f"subject in {tested}")
    if "checks" in options.parts:
        checks(carried, scans, options.folder / "cni")
    if "carried" in options.parts:
        damage("carried heads", carried, carried, scans.on("cc200"))
    if "tuned" in options.parts:
        damage("fine-tuned heads", *tuned, scans.on("cc200"))
    if "calibration" in options.parts:
        calibration(carried, options.folder / "cni")


def trained(abide, tested, folder):
    """`default` with heads for autism and age, and a model that is fine-tuned for each, on cc200."""
    others = [f"data.where=subject not in {tested}"]
    if not (folder / "carried").exists():
        settings = [*others, "train.epochs=0", "targets=[abide,age]"]
        parcelle.load(parcelle.pretrain("default", abide, "statuses", settings)).save(folder / "carried")
    models = [parcelle.load(folder / "carried")]
    for recipe in ("abide", "age"):
        if not (folder / recipe).exists():
            start = replace(models[0], heads={}, record=TrainingRecord())
            settings = [*others, "data.atlases=[cc200]", "folds.repeats=1"]
            parcelle.finetune(recipe, start, abide, folder / recipe, settings, register=False)
        models.append(parcelle.load(folder / recipe / "model"))
    return [replace(each, record=TrainingRecord()) for each in models]


def status_of(model, series, atlas, sites):
    scans = select_arrays(series, model.atlases, atlas, phenotypes=pd.DataFrame({"site": list(sites)}))
    return statuses(model.reading(scans), model.heads["abide"], scans)["status"]


def checks(model, scans, cni):
    random, head = np.random.default_rng(0), model.heads["abide"]
    for atlas in scans.atlases:
        series, sites = scans.on(atlas).read(series=True).series, scans.on(atlas).scans["site"].to_numpy()
        names, table = sorted(set(sites)), scans.on(atlas).scans.reset_index(drop=True)
        some = {
            "their patients alone": table.index[table["diagnosis"] == "ASD"],
            "five of each site": table.groupby("site").head(5).index,
        }
        cases = {
            "new people of known sites": (series, sites),
            "the same, as matrices": (list(map(matrix_of, series)), sites),
            **{name: ([series[at] for at in rows], sites[rows]) for name, rows in some.items()},
            "under the next site's name": (series, np.roll(names, 1)[np.searchsorted(names, sites)]),
            **{
                name: ([spoil(each, random) for each in series[::3]], sites[::3])
                for name, spoil in JUNK.items()
            },
        }
        centres = scans.atlases[atlas].geometry.centres
        opposite = np.linalg.norm(centres[:, None] * [-1, 1, 1] - centres, axis=-1).argmin(axis=1)
        swapped = [each[:, opposite] for each in series]
        cases["swapped hemispheres"] = swapped, sites
        cases["swapped hemispheres, each scan alone"] = swapped, range(len(sites))
        for name, (given, named) in cases.items():
            print(f"{atlas}, {name}: {counts_of(status_of(model, given, atlas, named))}", flush=True)
        if atlas in parcelle.Corpus(cni).atlases:
            theirs = select(cni, atlases=[atlas])
            theirs = theirs[np.arange(len(theirs)) < 60]
            passed = [
                (statuses(model.backbone, head, theirs.assign(site=site))["status"] == OK).any()
                for site in names
            ]
            print(f"{atlas}: 60 children of cni pass as {sum(passed)} of {len(names)} sites", flush=True)


def matrix_of(series):
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.corrcoef(series.T.astype(float))


def damage(title, autism, age, scans):
    """Every scan loses the same regions, as at a site with poor coverage, so that no bias averages out."""
    random, read = np.random.default_rng(0), scans.read(series=True)
    centres, sites = read.atlas.geometry.centres, scans.scans[["site"]]

    def answers(series):
        said = [
            model.predict(series, "cc200", target=target, phenotypes=sites)["prediction"]
            for model, target in ((autism, "abide"), (age, "age"))
        ]
        return pd.DataFrame({"share": said[0].map({"ASD": 100, "control": 0}), "age": said[1].astype(float)})

    def without(dead):
        return [each * ~np.isin(np.arange(len(centres)), dead) for each in read.series]

    def cases():
        for count in DEAD:
            yield f"{count} random regions", without(random.permutation(len(centres))[:count])
            near = np.linalg.norm(centres - random.choice(centres), axis=1).argsort()
            yield f"{count} adjacent regions", without(near[:count])
        for count in VOLUMES:
            yield f"{count} volumes", [each[:count] for each in read.series]

    whole = answers(read.series)
    print(f"{title}: {whole['share'].count()} of {len(whole)} whole scans are answered")
    print("| Damage | Answered | Share called autistic, points | Mean age, years |\n|---|---|---|---|")
    for name, series in cases():
        moved = answers(series) - whole
        print(
            f"| {name} | {moved['share'].count()} | {moved['share'].mean():+.1f} | {moved['age'].mean():+.2f} |",
            flush=True,
        )


def calibration(model, cni):
    head, controls = model.heads["abide"], select(cni, "diagnosis == 'control'", ["aal"])
    print(f"cni's controls on aal: {counts_of(statuses(model.backbone, head, controls)['status'])}")
    recipe, found = frozen_recipe(head), []
    for draw in range(DRAWS):
        chosen = np.random.default_rng(draw).permutation(len(controls)) < CONTROLS
        few, rest = controls[chosen], controls[~chosen]
        local = calibrated(model.backbone, head, few, pd.Series(0, few.scans.index), recipe)
        called = score(model.backbone, local, rest, recipe).argmax(axis=1)
        ok = (statuses(model.backbone, local, rest)["status"] == OK).to_numpy()
        found.append([(called == 0).mean(), ok.mean()])
    specificity, diagnosed = np.mean(found, axis=0)
    print(
        f"Calibrated on {CONTROLS}: {diagnosed:.1%} of the others are ok, with specificity {specificity:.3f}; "
        f"in training {head.evidence.scores['specificity'][0]:.3f}"
    )


if __name__ == "__main__":
    main()
