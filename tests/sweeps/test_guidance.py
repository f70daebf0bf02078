import numpy as np

import parcelle
from parcelle.sweeps.running import plan_sweep
from parcelle.sweeps.trials import TrialFolder, run_trial


def test_guidance_helps_where_the_disorder_lies_in_the_hubs(tmp_path):
    corpus = parcelle.synth(tmp_path / "corpus", 192, hubs=True)
    context = plan_sweep("hubs", corpus, None, "hubs", ["folds.repeats=1", "data.validation=0"]).context
    scores, hubs_dropped = {}, {}
    for labels, changes in context.plan.rows([], {}):
        if labels["Objective"] != "GCL at 50%":
            continue
        for seed in range(2):
            config = context.config(changes | {"seed": seed})
            folder = TrialFolder.of(context.root, (labels, seed))
            ((_, score),) = run_trial(folder, config, context.scans(config), context.scorer)
            scores.setdefault(labels["Augmentation"], []).append(score)
        hubs_dropped[labels["Augmentation"]] = folder.sample["masks/hubs44"][:, :4].mean()
    assert hubs_dropped["guided"] < 0.25 < 0.49 < hubs_dropped["random"]
    assert np.mean(scores["guided"]) > np.mean(scores["random"]) + 0.04
