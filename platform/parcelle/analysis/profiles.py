"""One pass over a corpus that keeps, for each scan, what the analyses need."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from parcelle.analysis.autoencoder import Autoencoder
from parcelle.connectome.correlation import present_pairs, unpack
from parcelle.connectome.gradients import gradients, ranges
from parcelle.connectome.network import GRAPH_MEASURES, graph_measures, positive_weights
from parcelle.corpus.selection import Selection
from parcelle.study.disclosure import LEAST_PEOPLE

MEASURES = (*GRAPH_MEASURES, "gradient 1 range", "gradient 2 range")
MAX_EXAMPLES = 500


class LeftOut(Exception):
    """A section of the analysis cannot be made from these scans. The message says why."""


@dataclass(frozen=True)
class Profiles:
    scans: pd.DataFrame
    """With each one's `_group`: a person with their duplicates and family, whom no fold splits."""
    unseen: np.ndarray
    """[B] bool: the scans of people whom the model has not seen."""
    latents: np.ndarray
    pca_scores: np.ndarray
    measures: np.ndarray
    """[B, 9]: the `MEASURES`."""
    errors: pd.DataFrame
    """The mean squared error of the `model`, of `pca` and of the training `mean`, over all entries."""
    example_rows: np.ndarray
    """One scan each of up to 500 unseen people."""
    examples: dict[str, np.ndarray]
    """Their `target`, `model` and `pca` matrices. A target is NaN where a region is dead."""

    @property
    def mean_example(self) -> dict[str, np.ndarray]:
        """The examples' mean matrices, since one person's is a fingerprint. NaN where too few have a connection."""
        known = np.isfinite(self.examples["target"])
        counts = np.where(known.sum(axis=0) >= LEAST_PEOPLE, known.sum(axis=0), np.nan)
        return {name: each.sum(axis=0, where=known) / counts for name, each in self.examples.items()}


def profile(model: Autoencoder, scans: Selection, unseen: np.ndarray, seed: int) -> Profiles:
    table, pca = scans.scans.reset_index(drop=True), model.preprocessor.pca
    shuffled = table[unseen].sample(frac=1, random_state=seed)
    rows = np.sort(shuffled.drop_duplicates("person").index[:MAX_EXAMPLES])
    template, start = model.preprocessor.arrays["template"], 0
    kept: dict[str, list[np.ndarray]] = {}
    for block in model.encode(scans):
        real, present = unpack(block.triangles), block.present
        scores = pca.scores(block.triangles, present_pairs(present))
        target = np.where(present[:, :, None] & present[:, None, :], real, np.nan)
        rebuilt = {"model": model.decode(block.latents), "pca": unpack(pca.rebuild(scores))}
        errors = [
            np.nanmean((each - target) ** 2, axis=(1, 2)) for each in (*rebuilt.values(), unpack(pca.mean))
        ]
        of_graphs = [graph_measures(positive_weights(*scan)) for scan in zip(real, present, strict=True)]
        spreads = ranges(gradients(real, present, template.shape[1], template), present)[:, :2]
        chosen = np.isin(np.arange(start, start + len(real)), rows)
        found = {name: each[chosen] for name, each in ({"target": target} | rebuilt).items()}
        found |= {"latents": block.latents, "scores": scores, "errors": np.column_stack(errors)}
        for name, each in (found | {"measures": np.hstack([of_graphs, spreads])}).items():
            kept.setdefault(name, []).append(each)
        start += len(real)
    whole = {name: np.concatenate(parts) for name, parts in kept.items()}
    return Profiles(
        table,
        unseen,
        whole["latents"].astype(float),
        whole["scores"].astype(float),
        whole["measures"],
        pd.DataFrame(whole["errors"], columns=["model", "pca", "mean"], dtype=float),
        rows,
        {name: whole[name] for name in ("target", "model", "pca")},
    )


def reconstruction(profiles: Profiles) -> dict[str, float]:
    """Errors on unseen people, each counted once, and a 95% interval on the model's less PCA's."""
    errors = profiles.errors[profiles.unseen].groupby(profiles.scans["person"]).mean()
    if len(errors) < 2:
        raise LeftOut(
            f"It needs 2 or more people whom the model has not seen, and there are {len(errors)}. Analyze "
            "another corpus, or pretrain with data.fraction=0.8."
        )
    difference = errors["model"] - errors["pca"]
    margin = stats.t.ppf(0.975, len(errors) - 1) * difference.sem()
    return {
        "people": len(errors),
        **errors.mean().to_dict(),
        "difference": difference.mean(),
        "difference_low": difference.mean() - margin,
        "difference_high": difference.mean() + margin,
        "share_better": (difference < 0).mean(),
    }
