"""The autoencoder's input: coarse matrices, node features and, for dynamics, series."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.components import PrincipalComponents, principal_axes
from parcelle.connectome.correlation import MeanConnectome, pack, present_pairs, unpack
from parcelle.connectome.gradients import gradients
from parcelle.connectome.matrix_functions import TangentSpace, square_root
from parcelle.connectome.network import NODE_MEASURES, node_measures, positive_weights
from parcelle.connectome.parcellation import cluster_regions, merge, mix
from parcelle.core.errors import ParcelleError, suggest
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.means import mean_connectome
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features
from parcelle.models.autoencoder.atlas_transport import apply_transport, cluster_weights, fit_transport
from parcelle.models.autoencoder.config import AutoencoderConfig, GraphLevelConfig
from parcelle.models.autoencoder.dynamics import fit_timing, padded_series
from parcelle.models.preprocessor import Preprocessor

PEARSON_WEIGHT = 0.1
_SCANS_FOR_SCALE = 256
_FEWEST_REGIONS = 4

OfBlock = Callable[[np.ndarray, np.ndarray], np.ndarray]


def resting(scans: Selection) -> Selection:
    """The resting scans: those with no task, or with `rest` in its name. If there are none, all the scans."""
    if "task" not in scans.scans:
        return scans
    task = scans.scans["task"].astype("string").fillna("rest")
    at_rest = task.str.contains(r"(?<![a-z])rest|^rs(?:fmri)?$", case=False).to_numpy(bool)
    return scans[at_rest] if at_rest.any() else scans


class CoarseInput(Preprocessor[GraphLevelConfig]):
    """Its `arrays` all come from training scans:

    - `clusters` [N], each region's coarse region, and the gradients' `template` [K, F];
    - `node_centre` and `node_scale`, which normalise node features;
    - PCA of the packed coarse matrices: `mean`, `axes` and their `spread`;
    - with `autoencoder.factors`, the `factors` [1 + latents, K, K] that the factor model starts from;
    - with tangent `factor_scores`, the PCA of tangent matrices: `tangent_mean` and so on;
    - with dynamics, `timing`.

    An atlas that is carried to another (`autoencoder.carry_to`) has that one's arrays.
    In place of `clusters`, it has the `members` [N, K] of
    the coarse regions, its `own_mean` on them, and the `transport` and `shift` from there to the other's mean.
    """

    @classmethod
    def fit(cls, config: GraphLevelConfig, scans: Selection) -> Self:
        ((name, atlas),), target = scans.atlases.items(), _own_settings(config).carry_to
        if target not in (None, name):
            raise ParcelleError(
                f"The model carries scans to atlas {target}, and has not learned to for {name}.",
                "Add it with `parcelle pretrain autoencoder --data CORPUS --name NEW start_from=MODEL`.",
            )
        fitted = cls._with_regions(config, atlas, scans)
        fitted._fit_components([(fitted, scans, 1.0)])
        return fitted

    @classmethod
    def fit_all(cls, config: GraphLevelConfig, scans: Selection, known: Mapping[str, Any]) -> dict[str, Self]:
        name, atlases = _own_settings(config).carry_to, scans.atlases
        if name is None:
            return super().fit_all(config, scans, known)
        if name not in known and name not in atlases:
            raise ParcelleError(f"autoencoder.carry_to: no scan is on atlas {name}.", suggest(name, atlases))
        target = known.get(name) or cls._with_regions(config, atlases[name], scans.on(name))
        fitted = {
            atlas: target if atlas == name else target._fit_carried(scans.on(atlas))
            for atlas in atlases
            if atlas not in known
        }
        if name not in known:
            cohorts = scans.scans[["atlas", "cohort"]].drop_duplicates().itertuples(index=False)
            target._fit_components(
                [
                    (
                        fitted[atlas],
                        scans[scans.scans["cohort"] == cohort].on(atlas),
                        config.data.weights.get(cohort, 1.0),
                    )
                    for atlas, cohort in cohorts
                ]
            )
        shared = {key: array for key, array in target.arrays.items() if key != "clusters"}
        for each in fitted.values():
            each.arrays |= shared
        return fitted

    @classmethod
    def _with_regions(cls, config: GraphLevelConfig, atlas: Atlas, scans: Selection) -> Self:
        """Fit everything but the principal components, which may also draw on the scans of carried atlases."""
        settings, rest, fitted = _own_settings(config), resting(scans), cls(config, atlas, {})
        if settings.dynamics.enabled:
            fitted.arrays["timing"] = fit_timing(settings.dynamics, scans)
        regions = config.autoencoder.regions or atlas.regions
        fitted.arrays["clusters"] = cluster_regions(_fisher_mean(rest), regions)
        mean = fitted._mean(scans)
        at_rest = mean if len(rest) == len(scans) else fitted._mean(rest)
        fitted.arrays["mean"] = pack(mean).astype(np.float32)
        fitted.arrays["template"] = gradients(
            at_rest[None], np.ones((1, len(mean)), bool), config.autoencoder.gradients
        )[0]
        fitted.arrays |= fitted._node_statistics(scans)
        return fitted

    def _fit_carried(self, scans: Selection) -> Self:
        """A preprocessor that carries the scans' atlas to this one's coarse regions."""
        (atlas,) = scans.atlases.values()
        source, target = atlas.trusted_geometry, self.atlas.trusted_geometry
        if not (source and target):
            raise ParcelleError(
                "autoencoder.carry_to goes through the anchors, but atlas "
                f"{self.atlas.name if source else atlas.name} has no geometry that its scans fit.",
                "Give it with `parcelle ingest --geometry`, or choose other atlases with data.atlases.",
            )
        members = cluster_weights(source, target, self.arrays["clusters"])
        if (covered := np.asarray(members.any(axis=0))).sum() < _FEWEST_REGIONS:
            raise ParcelleError(
                f"autoencoder.carry_to: atlas {atlas.name} covers {covered.sum()} of the coarse regions of "
                f"{self.atlas.name}, which is too few.",
                "Leave it out with data.atlases.",
            )
        carried = type(self)(self.config, atlas, {"members": members})
        own = carried._mean(scans)
        carried.arrays |= {
            "own_mean": pack(own).astype(np.float32),
            "transport": fit_transport(own, unpack(self.arrays["mean"]), covered),
            "shift": np.zeros(1, np.float32),
        }
        carried.arrays["shift"] = (self.arrays["mean"] - pack(carried._mean(scans))).astype(np.float32)
        return carried

    @property
    def settings(self) -> Any:
        return self.config.autoencoder.model_dump(include={"nodes", "gradients", "align"})

    @property
    def needs_series(self) -> bool:
        return "timing" in self.arrays

    @cached_property
    def coarse_atlas(self) -> Atlas:
        """The atlas of the coarse regions. A label lists its cluster's members, so no other clustering matches it."""
        if "members" in self.arrays:
            name = f"{self.atlas.name}-as-{_own_settings(self.config).carry_to}"
            return Atlas(name, self.arrays["members"].shape[1])
        clusters = self.arrays["clusters"]
        count = int(clusters.max()) + 1
        if count == self.atlas.regions:
            return self.atlas
        names = np.array(self.atlas.labels or [str(region + 1) for region in range(self.atlas.regions)])
        labels = tuple("+".join(names[clusters == cluster]) for cluster in range(count))
        return Atlas(f"{self.atlas.name}-{count}", count, labels)

    @property
    def pca(self) -> PrincipalComponents:
        return PrincipalComponents(self.arrays["mean"], self.arrays["axes"])

    def transform(self, scans: Connectomes) -> Features:
        triangles, present = self._merge(scans)
        nodes = (self._nodes(triangles, present) - self.arrays["node_centre"]) / self.arrays["node_scale"]
        features = {
            "triangle": triangles,
            "present": present,
            "nodes": (nodes * present[..., None]).astype(np.float32),
        }
        if "tangent_axes" in self.arrays:
            features["scores"] = self._tangent_scores(triangles, present)
        if self.needs_series:
            features |= padded_series(scans, self.arrays["clusters"], self.arrays["timing"])
        return features

    def coarse(
        self, scans: Selection, then: Callable[[np.ndarray, np.ndarray], Any] = lambda *block: block
    ) -> Iterator[Any]:
        """Packed coarse matrices and their regions with signal, or what `then` makes of them, a block at a time."""

        def merged(block: Selection) -> Any:
            return then(*self._merge(block.read().aligned_to(self.atlas)))

        return (result for _, result in scans.map("Coarse matrices", merged))

    def _merge(self, scans: Connectomes) -> tuple[np.ndarray, np.ndarray]:
        if "members" not in self.arrays:
            return merge(scans.triangles, scans.present, self.arrays["clusters"])
        triangles, present = mix(scans.triangles, scans.present, self.arrays["members"])
        if "transport" in self.arrays:
            triangles = apply_transport(self.arrays, triangles, present)
        return triangles, present

    def _nodes(self, triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
        settings = self.config.autoencoder
        if settings.nodes == "constant":
            return np.ones((*present.shape, 1))
        matrices = unpack(triangles)
        if settings.nodes == "gradients":
            template = self.arrays["template"] if settings.align else None
            return gradients(matrices, present, settings.gradients, template)
        measures = np.zeros((*present.shape, len(NODE_MEASURES)))
        for each, matrix, alive in zip(measures, matrices, present, strict=True):
            each[alive] = node_measures(positive_weights(matrix, alive))
        return measures

    def _mean(self, scans: Selection) -> np.ndarray:
        mean = MeanConnectome(self.coarse_atlas.regions)
        for block in self.coarse(scans):
            mean.add(*block)
        return mean.matrix()

    def _centred(self, triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
        return (triangles - self.arrays["mean"]) * present_pairs(present)

    def _fit_components(self, pool: "Pool") -> None:
        settings = _own_settings(self.config)
        axes, spread = _principal_axes(pool, self._centred, self.config.autoencoder.latents)
        self.arrays |= {"axes": axes.astype(np.float32), "spread": spread.astype(np.float32)}
        if settings.factor_scores == "tangent":
            self.arrays |= self._tangent_components(pool)
        if settings.factors:
            self.arrays["factors"] = self._factors(pool)

    @cached_property
    def _tangent(self) -> TangentSpace:
        return TangentSpace(unpack(self.arrays["mean"]))

    def mostly_tangent(self, triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Tangent features, with down-weighted Pearson ones appended.

        The decoder needs a scan's overall strength, which the tangent map all but removes.
        """
        return np.hstack(
            [self._tangent(triangles, present), PEARSON_WEIGHT * self._centred(triangles, present)]
        )

    def _tangent_components(self, pool: "Pool") -> dict[str, np.ndarray]:
        mean = _average(pool, lambda *block: self.mostly_tangent(*block).sum(axis=0, dtype=float))
        axes, spread = _principal_axes(
            pool, lambda *block: self.mostly_tangent(*block) - mean, self.config.autoencoder.latents
        )
        fitted = {"tangent_mean": mean, "tangent_axes": axes, "tangent_spread": spread}
        return {name: np.asarray(array, np.float32) for name, array in fitted.items()}

    def _tangent_scores(self, triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
        centred = self.mostly_tangent(triangles, present) - self.arrays["tangent_mean"]
        return _unit_scores(centred, self.arrays["tangent_axes"], self.arrays["tangent_spread"])

    def _factors(self, pool: "Pool") -> np.ndarray:
        """Regress the matrices' square roots on their unit-variance scores, which are uncorrelated."""
        spread, regions = self.arrays["spread"], self.coarse_atlas.regions

        def products(triangles: np.ndarray, present: np.ndarray) -> np.ndarray:
            centred = self._centred(triangles, present)
            if "tangent_axes" in self.arrays:
                scores = self._tangent_scores(triangles, present)
            else:
                scores = _unit_scores(centred, self.arrays["axes"], spread)
            roots = square_root(unpack(centred + self.arrays["mean"])).reshape(len(centred), -1)
            return np.column_stack([np.ones(len(scores)), scores]).T @ roots

        return _average(pool, products).reshape(-1, regions, regions).astype(np.float32)

    def _node_statistics(self, scans: Selection) -> dict[str, np.ndarray]:
        """Gradients share one scale, which keeps their order of importance; measures each get their own."""
        sample = scans[np.arange(len(scans)) % max(len(scans) // _SCANS_FOR_SCALE, 1) == 0]
        nodes = np.concatenate([self._nodes(*block)[block[1]] for block in self.coarse(sample)])
        centre, scale = np.zeros(nodes.shape[1]), np.full(nodes.shape[1], nodes.std(dtype=float))
        if self.config.autoencoder.nodes == "measures":
            centre, scale = nodes.mean(axis=0), nodes.std(axis=0)
        return {"node_centre": centre, "node_scale": np.where(scale > 1e-12, scale, 1.0)}


Pool = Sequence[tuple[CoarseInput, Selection, float]]
"""Groups of training scans. Each has the preprocessor for its atlas, and the weight of each of its scans."""


def _weighted(pool: Pool, then: OfBlock) -> Iterator[tuple[float, np.ndarray]]:
    """What `then` makes of each block, with its scans' weight. The mean weight of a scan is 1."""
    mean = np.average([weight for *_, weight in pool], weights=[len(scans) for _, scans, _ in pool])
    for reader, scans, weight in pool:
        yield from ((float(weight / mean), result) for result in reader.coarse(scans, then))


def _average(pool: Pool, add_up: OfBlock) -> np.ndarray:
    total = reduce(np.add, (weight * sums for weight, sums in _weighted(pool, add_up)))
    return total / sum(len(scans) for _, scans, _ in pool)


def _principal_axes(pool: Pool, centre: OfBlock, count: int) -> tuple[np.ndarray, np.ndarray]:
    return principal_axes((weight**0.5 * rows for weight, rows in _weighted(pool, centre)), count)


def _own_settings(config: GraphLevelConfig) -> AutoencoderConfig:
    """The comparators have none of the autoencoder's own settings, and go by their defaults."""
    return config.autoencoder if isinstance(config.autoencoder, AutoencoderConfig) else AutoencoderConfig()


def _unit_scores(centred: np.ndarray, axes: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return centred @ axes.T / np.where(spread > 0, spread, np.inf)


def _fisher_mean(scans: Selection) -> np.ndarray:
    mean = mean_connectome(scans, scale=lambda r: np.arctanh(np.clip(r, -0.9999, 0.9999)))
    return unpack(np.tanh(pack(mean)))
