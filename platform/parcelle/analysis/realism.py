"""Generated scans against those of unseen people (geometry paper, section 3.4)."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.spatial.distance import squareform
from sklearn.metrics import euclidean_distances

from parcelle.analysis.generator import Generator
from parcelle.analysis.profiles import LeftOut, Profiles
from parcelle.connectome.correlation import pack
from parcelle.connectome.network import GRAPH_MEASURES, graph_measures, positive_weights

GENERATED = 500
SUBSAMPLES = 50
LEAST_PEOPLE = 10
COMPARED = ("mean clustering", "modularity", "small-world sigma")
_EIGENVALUES = 10
_MOST_EDGES = 2_000_000


@dataclass(frozen=True)
class Sample:
    latents: np.ndarray
    """Normalised."""
    matrices: np.ndarray


@dataclass(frozen=True)
class Realism:
    real: Sample
    generated: Sample
    distributions: dict[str, tuple[np.ndarray, np.ndarray]]
    """Real and generated values of edge weights, eigenvalues and the `COMPARED` measures."""
    scores: dict[str, float]

    @property
    def ks_by_chance(self) -> float:
        """The mean Kolmogorov-Smirnov statistic of two samples of these sizes from one population."""
        return stats.kstwobign.mean() * np.sqrt(1 / len(self.real.latents) + 1 / len(self.generated.latents))


def nearest_neighbour_accuracy(distances: np.ndarray, first: int) -> float:
    """How often a point's nearest other point is of its own set. The `first` points are one set."""
    nearest = np.where(np.eye(len(distances), dtype=bool), np.inf, distances).argmin(axis=1)
    return float(np.mean((nearest < first) == (np.arange(len(distances)) < first)))


def squared_mmd(distances: np.ndarray, first: int) -> float:
    """The unbiased MMD² under a Gaussian kernel as wide as the median distance."""
    kernel = np.exp(-0.5 * np.square(distances / np.median(squareform(distances, checks=False))))
    within = (
        squareform(part, checks=False).mean() for part in (kernel[:first, :first], kernel[first:, first:])
    )
    return float(sum(within) - 2 * kernel[:first, first:].mean())


def two_sample(real: np.ndarray, generated: np.ndarray, seed: int) -> np.ndarray:
    """1-NN accuracy and MMD² of [·, D] points, in subsamples of matched size: -> [subsamples, 2]."""
    distances, size = euclidean_distances(np.vstack([real, generated])), min(len(real), len(generated))
    random, scores = np.random.default_rng(seed), []
    for _ in range(SUBSAMPLES):
        rows = np.r_[
            random.permutation(len(real))[:size], len(real) + random.permutation(len(generated))[:size]
        ]
        some = distances[np.ix_(rows, rows)]
        scores.append((nearest_neighbour_accuracy(some, size), squared_mmd(some, size)))
    return np.array(scores)


def _describe(matrices: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    everywhere, edges = np.ones(matrices.shape[1], bool), pack(matrices).ravel()
    measures = np.array([graph_measures(positive_weights(matrix, everywhere)) for matrix in matrices])
    return {
        "edge weights": edges
        if len(edges) <= _MOST_EDGES
        else np.random.default_rng(seed).choice(edges, _MOST_EDGES),
        "eigenvalues": np.linalg.eigvalsh(matrices)[:, ::-1][:, :_EIGENVALUES],
        **{name: measures[:, GRAPH_MEASURES.index(name)] for name in COMPARED},
    }


def _ks(real: np.ndarray, generated: np.ndarray) -> np.ndarray:
    return stats.ks_2samp(real, generated, method="asymp", nan_policy="omit").statistic


def realism(generator: Generator, profiles: Profiles, seed: int) -> Realism:
    """One scan stands for each unseen person, with any dead region filled in by the decoder."""
    if (people := len(profiles.example_rows)) < LEAST_PEOPLE:
        raise LeftOut(
            f"It needs {LEAST_PEOPLE} or more people whom the model has not seen, and there are {people}."
        )
    target = profiles.examples["target"]
    filled = np.where(np.isnan(target), profiles.examples["model"], target)
    real = Sample(generator.normalise(profiles.latents[profiles.example_rows]), filled)
    latents, matrices = map(np.concatenate, zip(*generator.sample(GENERATED, seed), strict=True))
    generated = Sample(generator.normalise(latents), matrices.astype(np.float32))

    theirs, ours = _describe(real.matrices, seed), _describe(generated.matrices, seed)
    distributions = {name: (theirs[name], ours[name]) for name in theirs}
    of_latents = two_sample(real.latents, generated.latents, seed)
    of_matrices = two_sample(pack(real.matrices), pack(generated.matrices), seed)
    spectrum = _ks(*distributions["eigenvalues"])
    scores = {
        "nn_accuracy": of_latents[:, 0].mean(),
        "nn_accuracy_sd": of_latents[:, 0].std(),
        "mmd2": of_latents[:, 1].mean(),
        "mmd2_sd": of_latents[:, 1].std(),
        "matrix_nn_accuracy": of_matrices[:, 0].mean(),
        "edge_ks": _ks(*distributions["edge weights"]),
        "edge_wasserstein": stats.wasserstein_distance(*distributions["edge weights"]),
        "eigenvalue_ks_mean": spectrum.mean(),
        "eigenvalue_ks_max": spectrum.max(),
        **{f"{name.split()[-1]}_ks": _ks(*distributions[name]) for name in COMPARED},
    }
    return Realism(real, generated, distributions, {name: float(value) for name, value in scores.items()})
