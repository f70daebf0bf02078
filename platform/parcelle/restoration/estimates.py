"""Restoring one atlas's scans in memory: each against the other scans of its site."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import combinations
from operator import add
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.catalogue import built_in_candidates
from parcelle.atlases.field import covered
from parcelle.atlases.geometry import Geometry
from parcelle.connectome.correlation import pack
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import MIN_REGIONS, Connectomes
from parcelle.corpus.selection import Selection
from parcelle.graph.cpu import fast_products
from parcelle.graph.structures import restrict
from parcelle.heads.status import statuses
from parcelle.models.backbone import Backbone
from parcelle.models.restorer.conditioning import (
    Regression,
    connections,
    draft_weights,
    identity,
    nearest_valid,
)
from parcelle.models.restorer.config import RestorerConfig
from parcelle.models.restorer.inputs import RestorerInput, field_of, matrices_of, tally_of
from parcelle.models.restorer.network import Draft, Refiner
from parcelle.models.restorer.objective import Restorer
from parcelle.models.restorer.references import Reference, Tally, with_rows
from parcelle.models.restorer.shrinkage import Moments, centre_of, draft_long_scan, kept_distinct
from parcelle.models.restorer.transport import Kriging, Transport

_ENTRIES_AT_ONCE = 160_000
"""Of a matrix, in one call of a network. This bounds the memory, whatever the atlas."""
_ENTRIES_KEPT = 2_500_000
"""Of the matrices of the scans whose `Moments` are kept, which then take 130 MB."""
_ENOUGH_SCANS = 100


class Estimates(NamedTuple):
    scans: Connectomes
    errors: np.ndarray
    """[B]: the root mean square error to expect in the connections that were estimated; 0 if none was."""
    filled: np.ndarray
    """[B]: how many dead regions were filled in."""
    shrunk: np.ndarray
    """[B] bool. A scan that came as a matrix does not show its noise, and is not shrunk."""

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """As users see them."""
        return {
            "expected_error": self.errors,
            "filled_regions": self.filled,
            "missing_regions": (~self.scans.present).sum(axis=1),
            "shrunk": self.shrunk,
        }


@dataclass(frozen=True)
class Site:
    """Sums over the scans of one site."""

    scans: int
    tally: Tally
    filled: Tensor
    """[N, N], of the matrices with their dead regions regressed."""
    moments: Moments | None = None
    """Of the series, if they are to be shrunk."""
    terms: Mapping[bytes, Moments] = field(default_factory=dict)
    """The first series' own parts in them, by their bytes, which saves computing those twice."""

    def __add__(self, other: "Site") -> "Site":
        return Site(self.scans + other.scans, self.tally + other.tally, self.filled + other.filled)


@dataclass(frozen=True)
class Route:
    """The way to another atlas."""

    atlas: Atlas
    learned: Transport | None
    """From recordings on both atlases."""
    covered: np.ndarray


@dataclass(frozen=True)
class Estimator:
    """A restorer, made ready for the scans of one atlas."""

    network: Restorer
    atlas: Atlas
    trained_on: Tally
    at_hand: Tally
    """Of all the scans that are to be restored, from every site."""
    guess: Reference
    """At the atlas's mean scan, from its geometry and from other atlases."""
    shrink: bool
    route: Route | None
    kriging: Kriging | None
    """For a route that was not learned."""

    @classmethod
    def of(
        cls,
        backbone: Backbone,
        atlas: Atlas,
        tallies: Iterable[Tally],
        shrink: bool = False,
        target: Atlas | None = None,
    ) -> "Estimator":
        inputs, network = inputs_for(backbone, atlas), backbone.objective.encoder
        assert isinstance(network, Restorer)
        route = route_to(backbone, atlas, target) if target else None
        at_hand = reduce(add, tallies)
        trained_on = inputs.population.fit_for(at_hand)
        # Other atlases' means add nothing to a good mean on the scans' own atlas, and take time to carry.
        geometry, goal = atlas.trusted_geometry, route.atlas.geometry if route and not route.learned else None
        needed = geometry and (goal or trained_on.pairs.max() < _ENOUGH_SCANS)
        known = field_of(map(partial(inputs_for, backbone), backbone.atlases.values()) if needed else ())
        guess = known.guess(atlas.regions, geometry, at_hand.has_global_signal)
        kriging = Kriging.of(known, geometry, goal, at_hand) if geometry and goal else None
        return cls(network.eval(), inputs.atlas, trained_on, at_hand, guess, shrink, route, kriging)

    @cached_property
    def _overall(self) -> Reference:
        return self.guess.joined(self.trained_on + self.at_hand)

    @cached_property
    def _seen(self) -> Tensor:
        """[N]: how many scans have each region."""
        return (self.trained_on + self.at_hand).pairs.diagonal()

    @torch.inference_mode()
    def survey(self, read: Callable[[bool], Iterable[Connectomes]]) -> Site:
        """`read(with_series)` gives a site's scans, a block at a time."""

        def sums(scans: Connectomes) -> Site:
            filled = reduce(add, map(self._overall.fill, matrices_of(scans), torch.tensor(scans.present)))
            return Site(len(scans), tally_of(scans), filled)

        site = reduce(add, map(sums, read(False)))
        if not self.shrink:
            return site
        centre = centre_of(site.filled, site.scans, self._prior(site).mean)
        total, terms = None, dict[bytes, Moments]()
        with fast_products(self._device):
            for series in (each for scans in read(True) for each in scans.series if each is not None):
                own = _moments(series, centre)
                total = total + own if total else own
                if len(terms) * centre.numel() < _ENTRIES_KEPT:
                    terms[series.tobytes()] = own
        return replace(site, moments=total, terms=terms)

    def _prior(self, site: Site) -> Reference:
        others = self.trained_on + (self.at_hand - site.tally).fit_for(site.tally)
        return self.guess.joined(others)

    @torch.inference_mode()
    def restore(self, scans: Connectomes, site: Site) -> Estimates:
        """`site` must include the scans themselves."""
        prior = self._prior(site)
        each_scan = zip(matrices_of(scans), torch.tensor(scans.present), scans.series, strict=True)
        with fast_products(self._device):
            results = [self._restore(*each, site, prior) for each in each_scan]
        triangles, present, *described = map(np.stack, zip(*results, strict=True))
        atlas = self.route.atlas if self.route else self.atlas
        return Estimates(Connectomes(atlas, triangles, present, [None] * len(scans), scans.tr), *described)

    def _restore(
        self, measured: Tensor, present: Tensor, series: np.ndarray | None, site: Site, prior: Reference
    ) -> tuple[np.ndarray, np.ndarray, float, int, bool]:
        """The weights of new regions are found on the scan as measured, as in training, and applied to it as shrunk."""
        geometry = self.atlas.trusted_geometry
        known = (self._seen > 0) | torch.tensor(geometry.placed if geometry else False)
        rows, matrix, variance = torch.nonzero(known & ~present)[:, 0], measured, torch.zeros_like(measured)
        shrunk = site.moments is not None and series is not None
        if site.moments and series is not None:
            matrix, noise = self._long_scan(series, present, site, prior)
            variance += noise
        if len(rows) or (self.route and self.route.learned):
            reference = prior.with_peers(site.filled - self._overall.fill(measured, present), site.scans - 1)
            mean, evidence = reference.mean[None], torch.tensor([reference.evidence])
        if len(rows):
            # A region that hardly any scan has is known no better than the guess at it.
            least = self._seen[rows].min() + self.guess.evidence
            regression = Regression.under(mean, present[None], evidence.minimum(least))
            weights, residual = regression.of(rows[None])
            weights, doubts = self._weights("fill", measured, regression, weights, residual)
            measured, matrix = (
                with_rows(each, rows, *(part[0] for part in connections(each[None], weights, residual)))
                for each in (measured, matrix)
            )
            doubts = torch.zeros(len(matrix)).index_copy(0, rows, doubts)
            variance += torch.maximum(doubts, doubts[:, None])
            present = present | known
        pairs = torch.outer(present, present).fill_diagonal_(False)
        expected = variance[pairs & ((variance > 0) | bool(self.route))].mean().nan_to_num()
        if route := self.route:
            if route.learned:
                regression, residual = (
                    Regression.under(mean, present[None], evidence),
                    route.learned.residual[None],
                )
                weights, doubts = self._weights(
                    "paired", measured, regression, route.learned.weights[None], residual
                )
                matrix, doubts = (
                    connections(matrix[None], weights, residual)[1][0],
                    doubts * route.learned.doubt,
                )
            else:
                assert self.kriging
                matrix, doubts = self.kriging.carry(matrix), self.kriging.variances(measured)
            present = torch.tensor(route.covered)
            matrix = restrict(matrix[None], present[None])[0]
            expected += doubts[present].mean()
        return pack(matrix.clamp(-1, 1).numpy()), present.numpy(), float(expected.sqrt()), len(rows), shrunk

    def _long_scan(
        self, series: np.ndarray, present: Tensor, site: Site, prior: Reference
    ) -> tuple[Tensor, Tensor]:
        """The matrix, and the variance of its connections."""
        assert site.moments
        own = site.terms.get(series.tobytes()) or _moments(series, site.moments.centre)
        draft = draft_long_scan(own, site.moments, prior.mean)
        matrix, variances = identity(draft.base), []
        amounts = cast(Refiner, self.network.tasks["shrink"]).start.amounts
        for tile in _tiles(torch.nonzero(present)[:, 0]):
            part = draft.among(tile)
            estimate, variance = self._estimate("shrink", part, part.base, present[None, tile])
            matrix[tile[:, None], tile] = kept_distinct(estimate, part, amounts)[0]
            variances.append(variance.mean())
        matrix = nearest_valid(((matrix + matrix.T) / 2).fill_diagonal_(1))
        return restrict(matrix[None], present[None])[0], torch.stack(variances).mean()

    def _weights(
        self, task: str, matrix: Tensor, regression: Regression, weights: Tensor, residual: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The population's `weights` [1, R, N] as the network suits them to one scan, and each row's variance [R]."""
        parts = []
        for rows in torch.arange(weights.shape[1]).split(max(_ENTRIES_AT_ONCE // len(matrix), 1)):
            own = weights[:, rows], residual[:, rows[:, None], rows]
            draft = draft_weights(matrix[None], regression, *own)
            parts.append(self._estimate(task, draft, matrix[None], regression.measured))
        estimates, variances = zip(*parts, strict=True)
        return torch.cat(estimates, dim=1), torch.cat(variances, dim=1)[0]

    @property
    def _device(self) -> torch.device:
        return next(self.network.parameters()).device

    def _estimate(self, task: str, draft: Draft, matrix: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """An untrained network would give its start, only more slowly."""
        there = Draft(*(each.to(self._device) for each in vars(draft).values()))
        module = cast(Refiner, self.network.tasks[task])
        if module.trained:
            estimate, variance = module(
                there, self.network.kernel(matrix.to(self._device), present.to(self._device))
            )
        else:
            estimate, variance = module.start(there)
        return estimate.cpu(), variance.cpu()


def restore_site(
    backbone: Backbone, scans: Connectomes, shrink: bool = False, target: Atlas | None = None
) -> Estimates:
    """Scans in memory, all from one site."""
    estimator = Estimator.of(backbone, scans.atlas, [tally_of(scans)], shrink, target)
    return estimator.restore(scans, estimator.survey(lambda _: [scans]))


def inputs_for(backbone: Backbone, atlas: Atlas) -> RestorerInput:
    """What the model knows of an atlas: by its geometry or, if it has none, its name and labels."""
    if not isinstance(backbone.config, RestorerConfig):
        raise ParcelleError(
            f"This model (model.encoder={backbone.config.model.encoder}) does not restore scans.",
            "Make one that does with `parcelle pretrain restorer --data CORPUS --name NAME`.",
        )
    geometry = atlas.trusted_geometry
    for name, known in backbone.preprocessors.items():
        assert isinstance(known, RestorerInput)
        same = geometry == known.atlas.trusted_geometry
        if same and (geometry or (name == atlas.name and known.atlas == atlas)):
            return RestorerInput(known.config, atlas, known.arrays)
    return RestorerInput.unfitted(backbone.config, atlas)


def route_to(backbone: Backbone, source: Atlas, target: Atlas) -> Route | None:
    """None if the scans are on the target already."""
    ours, theirs = source.trusted_geometry, target.geometry
    assert theirs
    if not ours:
        raise no_geometry(source, target)
    if ours == theirs:
        return None
    if (reached := covered(ours, theirs)).sum() < MIN_REGIONS:
        raise ParcelleError(
            f"Atlas {source.name} covers next to none of {target.name}.", "Choose another atlas."
        )
    names = [name for name, atlas in backbone.atlases.items() if atlas.trusted_geometry == theirs]
    return Route(
        target, next(filter(None, map(inputs_for(backbone, source).transport, names)), None), reached
    )


def no_geometry(source: Atlas, target: Atlas) -> ParcelleError:
    cause = source.misfit or f"Atlas {source.name} has no geometry."
    return ParcelleError(
        f"Scans on {source.name} can't be carried to {target.name}. {cause}",
        "Add it with `parcelle ingest --out CORPUS --geometry FILE`.",
    )


def target_atlas(name: str, geometry: Geometry | None, known: Iterable[Atlas]) -> Atlas:
    """The atlas to carry scans to: with the given geometry, or one of the `known` by its name, or a built-in one."""
    if not geometry:
        if found := next((each for each in known if each.name == name and each.trusted_geometry), None):
            return found
        if len(options := built_in_candidates(name)) != 1:
            names = [str(each.built_in) for each in options]
            raise ParcelleError(
                f"Atlas {name} comes in two orders." if options else f"Atlas {name} has no known geometry.",
                f"Name one: {' or '.join(names)}."
                if options
                else "Give its label image or its centres as --geometry FILE, or see `parcelle atlases`.",
            )
        (geometry,) = options
    return Atlas(name, geometry.regions, geometry=geometry)


def usable_scans(backbone: Backbone, scans: Selection, shrink: bool) -> tuple[Selection, pd.Series]:
    """The scans that can be restored, and why each other can't: it is noise, misordered, too short or half dead."""
    if "matrix_kind" in scans.scans and (kinds := scans.scans["matrix_kind"].dropna()).size:
        raise ParcelleError(
            f"Only Pearson correlations can be restored, and these matrices are {kinds.iloc[0]}.",
            "Ingest the series.",
        )
    if shrink and scans.scans["volumes"].isna().all():
        raise ParcelleError(
            "Shrinking measures a scan's noise in its time series, and these scans came as matrices.",
            "Ingest the series, or restore without shrinking.",
        )
    inputs = {name: inputs_for(backbone, atlas) for name, atlas in scans.atlases.items()}
    reasons = statuses(replace(backbone, preprocessors=inputs), None, scans)["reason"]
    for name, own in inputs.items():
        rest = scans[reasons.isna()].on(name)
        if own.mean is None and not own.atlas.trusted_geometry and len(rest):
            # Only the other scans can show that this one's regions are in another order.
            fitted = replace(backbone, preprocessors={name: RestorerInput.fit(own.config, rest)})
            reasons[rest.scans.index] = statuses(fitted, None, rest)["reason"]
    if reasons.notna().all():
        raise ParcelleError(f"No scan can be restored. The first is left out because {reasons.iloc[0]}.")
    return scans[reasons.isna()], reasons.dropna()


def _moments(series: np.ndarray, centre: Tensor) -> Moments:
    return Moments.of(torch.tensor(series).float(), centre)


def _tiles(regions: Tensor) -> Iterator[Tensor]:
    """Sets of the regions, such that every pair is in one. Each is spread over the whole atlas, as in training."""
    parts = -(-2 * len(regions) // int(_ENTRIES_AT_ONCE**0.5))
    for first, second in combinations(range(max(parts, 2)), 2):
        yield torch.cat([regions[first :: max(parts, 2)], regions[second :: max(parts, 2)]]).sort().values
