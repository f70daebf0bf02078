"""Task decoding from frozen latents, with the autoencoder itself trained anew in each fold of people.

python -m benchmarks.accuracy.geometry_tasks CONFIG CORPUS [key=value ...]
"""

import argparse

import numpy as np
from sklearn.model_selection import GroupKFold

from parcelle.analysis.tasks import FOLDS, task_classifier
from parcelle.connectome.correlation import present_pairs
from parcelle.corpus.selection import select
from parcelle.models.catalogue import load_config
from parcelle.pretraining.preparation import Pretraining
from parcelle.training.in_memory import fit_in_memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("corpus", help="on one atlas, with a task column")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    config = load_config(arguments.config, [*arguments.overrides, "data.fraction=1"])
    scans = select(arguments.corpus, config.data.where, config.data.atlases)
    (atlas,), tasks = scans.atlases, scans.scans["task"].to_numpy(str)
    right = {name: np.zeros(len(scans), bool) for name in ("latents", "PCA scores", "starting scores")}
    folds = GroupKFold(FOLDS, shuffle=True, random_state=config.seed).split(
        tasks, groups=scans.scans["person"]
    )
    for number, (fit, test) in enumerate(folds, 1):
        run = Pretraining(config, scans[np.isin(np.arange(len(scans)), fit)])
        backbone, preprocessor = run.initial, run.initial.preprocessors[atlas]
        training, validation = (
            {atlas: preprocessor.read(run.scans[rows])} for rows in (~run.held_out, run.held_out)
        )
        fit_in_memory(backbone.objective, config.train, config.seed, training, validation)
        features = preprocessor.read(scans)
        scores = preprocessor.pca.scores(features["triangle"], present_pairs(features["present"]))
        found = backbone.embed_features(atlas, features), scores, features.get("scores", scores)
        for hits, values in zip(right.values(), found, strict=True):
            hits[test] = task_classifier().fit(values[fit], tasks[fit]).predict(values[test]) == tasks[test]
        print(
            f"Fold {number}:",
            *(f"{name} {hits[test].mean():.3f}" for name, hits in right.items()),
            flush=True,
        )
    print("Accuracy:", *(f"{name} {hits.mean():.3f}" for name, hits in right.items()))


if __name__ == "__main__":
    main()
