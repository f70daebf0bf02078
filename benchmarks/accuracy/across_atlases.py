"""Autism in ABIDE, by a head that was fitted on one atlas and scores other people on another."""

import argparse

import numpy as np
from sklearn.metrics import roc_auc_score

import parcelle
from parcelle.corpus.selection import select
from parcelle.heads.feature_sets import embedding_features
from parcelle.heads.linear_score import EMBEDDING
from parcelle.heads.probe import Probe
from parcelle.study.folds import make_folds
from parcelle.study.recipe import load_recipe
from parcelle.study.study import build_study

ATLASES = ("cc200", "ho")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    corpus = parser.parse_args().corpus
    scans = select(corpus, atlases=ATLASES)
    study = build_study(scans, load_recipe("abide"))
    folds, labels = make_folds(study), study.labels
    print("| Pretrained on | Head from | On the same atlas | On the other |\n|---|---|---|---|")
    for seen in (ATLASES[:1], ATLASES[1:], ATLASES):
        settings = [f"data.atlases=[{','.join(seen)}]", "cluster.engine=torch"]
        model = parcelle.load(parcelle.pretrain("default", corpus, "across-atlases", settings))
        backbone = model.backbone.covering(scans.atlases)
        features = {atlas: embedding_features(study.scans.on(atlas), [backbone])[0] for atlas in ATLASES}
        for source in seen:
            scores = []
            for fold in folds:
                weights = (
                    Probe(study, {source: features[source]})
                    .fit(fold.train, labels)
                    .rules[source]
                    .weights[EMBEDDING]
                )
                order = sorted(ATLASES, key=lambda atlas: atlas != source)
                said = (features[atlas].times(weights @ [[-1], [1]])[fold.test] for atlas in order)
                scores.append([roc_auc_score(labels[fold.test], each) for each in said])
            same, other = np.mean(scores, axis=0)
            print(f"| {' and '.join(seen)} | {source} | {same:.3f} | {other:.3f} |", flush=True)


if __name__ == "__main__":
    main()
