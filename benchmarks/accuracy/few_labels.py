"""What carried heads give a lab with few labels. Each draw is tested on all the cohort's other people.

The folder must hold the corpora abide, cni and qtab. No target cohort or site takes part in its model's pretraining.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats

import parcelle
from parcelle.corpus.selection import select
from parcelle.evaluation.candidates import check_candidate
from parcelle.evaluation.methods import TangentRidge, Training
from parcelle.evaluation.metrics import measure
from parcelle.evaluation.model_methods import ModelMethods
from parcelle.heads.scoring import score
from parcelle.study.folds import subsample
from parcelle.study.recipe import load_recipe
from parcelle.study.study import build_study
from parcelle.study.target import Prediction

SMALL = ["PITT", "USM", "UCLA_1", "MAX_MUN", "CALTECH"]
NO_KKI = "cohort != 'abide' or (site != 'KKI' and atlas == 'cc200')"
SOURCES = {
    "abide": (["abide"], f"site not in {SMALL} and atlas == 'cc200'", "[abide,age,sex]"),
    "cni": (["abide", "qtab"], NO_KKI, "[age,sex]"),
    "qtab": (["abide", "cni"], NO_KKI, "[age,sex]"),
}
TARGETS = [
    ("abide", "ho", "abide"),
    *((c, a, r) for r in ("sex", "age") for c, a in (("cni", "aal"), ("qtab", "shen268"))),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=50)
    options = parser.parse_args()
    print(
        "| Target | No labels | Labels | Tangent ridge | Model | Difference (95% interval) |\n"
        + "|---" * 6
        + "|"
    )
    for cohort, atlas, recipe in TARGETS:
        corpora, where, targets = SOURCES[cohort]
        settings = [f"data.where={where}", f"targets={targets}", "cluster.engine=torch"]
        model = parcelle.load(
            parcelle.pretrain(
                "default", [options.folder / each for each in corpora], f"without-{cohort}", settings
            )
        )
        scans = select(options.folder / cohort, f"site in {SMALL}" if cohort == "abide" else None, [atlas])
        study = build_study(scans, load_recipe(recipe))
        for line in rows(study, check_candidate("model", model, study).model, recipe, options.draws):
            print(f"| {recipe} in {cohort}, on {atlas} | {line} |", flush=True)


def rows(study, model, recipe, draws):
    target, labels, everyone = study.target, study.labels, np.arange(len(study.units))

    def rated(scores, test):
        said = Prediction(scores[test], target.prior(labels))
        return measure(target, labels[test], said, np.ones((1, len(test))))["auc" if target.classes else "r"][
            0
        ]

    frozen = score(model.reading(study.scans), model.heads[recipe], study.scans, study.recipe)
    unaided = rated(frozen[study.scans.scans["_unit"].argsort()], everyone)
    # Tangent features lie at the mean of the lab's scans, which needs no labels.
    tangent, training = TangentRidge(study), Training(everyone)
    whole = ModelMethods(study, "model", model, tangent, controls=False).methods()[0]
    learners = [training.learner(method) for method in (tangent.method, whole)]
    # Groups of merely likely pairs would make the number of labels vary between draws.
    study = replace(study, groups=study.related)
    for count in (20, 50):
        found = []
        for draw in range(draws):
            train = subsample(
                study, everyone, labels, count / study.people, np.random.default_rng(draw), least=2
            )
            test = np.setdiff1d(everyone, train)
            found.append([rated(each.fit(train, labels).scores, test) for each in learners])
        (local, both), gains = np.mean(found, axis=0), np.diff(found)[:, 0]
        low, high = stats.t.interval(0.95, draws - 1, gains.mean(), stats.sem(gains))
        yield f"{unaided:.3f} | {count} | {local:.3f} | {both:.3f} | {gains.mean():+.3f} ({low:+.3f} to {high:+.3f})"


if __name__ == "__main__":
    main()
