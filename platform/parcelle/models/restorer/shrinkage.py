"""What a long scan would show, from a short one and the other scans of its site.

The estimate starts at M + ρ (C − M). M is the mean of the others, and ρ is the share of the scan's departure from it
that is not noise, which shows in how far each scan's two halves disagree.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from operator import add
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from parcelle.models.restorer.conditioning import identity, ridged_inverse, unit_diagonal
from parcelle.models.restorer.network import Draft

FORMS, CONTEXT = 19, 9
FEWEST_VOLUMES = 30
_SERIES_VIEWS = 4
_HALF_GAP = 2
"""Volumes left out on each side of the middle, since neighbouring volumes share their noise."""
_WHITENINGS = ((0.3, 0.2), (1.5, 1.0), (1.5, 0.2))
"""Each is a ridge on the site's mean, and how large a departure from that mean is damped by half."""
_MOST_COMPARED = 64
_PEERS_TO_TRUST = 6
_DISTINCT = 0.15


def z_scored(series: Tensor) -> Tensor:
    centred = series - series.mean(dim=-2, keepdim=True)
    return centred / centred.square().mean(dim=-2, keepdim=True).sqrt().clamp_min(1e-6)


def correlation(series: Tensor) -> Tensor:
    """[..., T, N] -> [..., N, N], zero for a region without signal."""
    scores = z_scored(series)
    return scores.mT @ (scores / series.shape[-2])


def _levelled(series: Tensor, floor: float) -> Tensor:
    """With large volumes, as from a jerk of the head, weighed down."""
    power = series.square().mean(dim=1, keepdim=True)
    return series / (power / power.mean() + floor).sqrt()


def _flattened(series: Tensor) -> Tensor:
    """With the scan's mean spectrum made flatter, so that its volumes are more nearly independent."""
    spectrum = torch.fft.rfft(series, n=2 * len(series), dim=0)
    power = F.avg_pool1d(spectrum.abs().square().mean(dim=1)[None], 9, 1, 4, count_include_pad=False).T
    return torch.fft.irfft(spectrum / (power / power.mean() + 0.1).sqrt(), dim=0)[: len(series)]


def _damped(matrix: Tensor, usual: Tensor, half_way: float) -> Tensor:
    """C (C + c M)⁻¹ M, which damps what is large for the site, much as the tangent space at M does."""
    root = torch.linalg.cholesky_ex(matrix + half_way * usual).L
    half = torch.linalg.solve_triangular(root, usual, upper=False)
    return torch.addmm(usual, half.T, half, alpha=-half_way)


@dataclass(frozen=True)
class Moments:
    """Sums over a site's series, or one series' terms in them. A view is another way to correlate a series."""

    pairs: Tensor
    """[N, N]: how many scans have each connection."""
    views: Tensor
    """[V, N, N]: Pearson's r, then how each other view differs from it, and last the regions' autocorrelation."""
    squares: Tensor
    """[N, N], of r."""
    noise: Tensor
    """[N, N]: the variance of r that the halves show."""
    products: Tensor
    """[2, 4, 4]: the inner products of the first views, and of their noise."""
    shortness: Tensor
    """The sum of 1 / volumes."""
    matrices: tuple[Tensor, ...]
    """Of the first few scans."""
    centre: Tensor
    """[N, N]: the site's rough mean, which is not summed."""

    def __add__(self, other: Self) -> Self:
        *sums, matrices, _ = map(add, _values(self), _values(other))
        fields: list[Any] = [*sums, matrices[:_MOST_COMPARED], self.centre]
        return type(self)(*fields)

    @cached_property
    def means(self) -> Tensor:
        return self.views / self.pairs.clamp_min(1)

    @cached_property
    def bands(self) -> list[Tensor]:
        """Two filters [N, N], which keep many of the site's strongest patterns, and a few."""
        return [identity(self.centre) - least * ridged_inverse(self.centre, least) for least in (0.7, 3.0)]

    @cached_property
    def covariances(self) -> tuple[Tensor, Tensor]:
        """[4, 4] each: that of the first views between scans, and that of their noise."""
        views, means = (each[:_SERIES_VIEWS].flatten(1).double() for each in (self.views, self.means))
        scatter = (self.products[0] - views @ means.T) / (self.pairs - 1).clamp_min(0).sum().clamp_min(1)
        return scatter.float(), (self.products[1] / self.pairs.sum().clamp_min(1)).float()

    @cached_property
    def levels(self) -> tuple[Tensor, Tensor, Tensor]:
        """The number of scans, the variance of a connection between them, and the part of it that is noise."""
        scans, (scatter, noises) = self.pairs.max().clamp_min(1), self.covariances
        noise = noises[0, 0].clamp_min(1e-8)
        # One more scan is imagined, of which half is noise, so that a lone scan has a spread too.
        return scans, ((scans - 1) * scatter[0, 0] + 2 * noise) / scans, noise

    @cached_property
    def log_ratios(self) -> Tensor:
        """[2, N, N]: each connection's variance and its noise, against those of all."""
        values = torch.stack([self.squares - self.views[0] * self.means[0], self.noise])
        usual = torch.stack(self.levels[1:]).view(2, 1, 1)
        return ((values / usual + _PEERS_TO_TRUST) / (self.pairs + _PEERS_TO_TRUST)).clamp_min(0.01).log()

    @cached_property
    def _departures(self) -> tuple[Tensor, Tensor]:
        """Those of `matrices` from the mean, flat, and their inner products."""
        rows = torch.stack([(each - self.means[0]) * (each != 0) for each in self.matrices]).flatten(1)
        return rows, rows @ rows.T

    def like_peers(self, own: Self) -> Tensor:
        """As much of a scan's departure as the other scans' departures explain, by ridge regression: [N, N]."""
        (rows, products), matrix = self._departures, own.views[0]
        others = matrix.new_tensor([not torch.equal(each, matrix) for each in self.matrices])
        count = others.sum().clamp_min(1)
        centring = torch.diag(others) - torch.outer(others, others) / count
        among = centring @ products @ centring
        towards = rows @ ((matrix - self.means[0]) * own.pairs).flatten() - products @ others / count
        amounts = ridged_inverse(among, among.trace() / count + 1e-3) @ centring @ towards
        return (amounts @ centring @ rows).view_as(matrix)

    @classmethod
    def of(cls, series: Tensor, centre: Tensor) -> Self:
        """Of one [T, N] series. All of a site's need the same `centre`, from `centre_of`."""
        series = z_scored(series)
        live = (series.square().mean(dim=0) > 0.5).to(series.dtype)
        pairs = torch.outer(live, live) * (1 - identity(series))
        level = z_scored(_levelled(series, 1e-6))
        steps = series.diff(dim=0, prepend=series[:1])
        viewed = torch.stack([series, level, steps, _levelled(z_scored(_flattened(level)), 0.2)])
        half = len(series) // 2 - _HALF_GAP
        whole = correlation(viewed)
        apart = correlation(viewed[:, :half]).sub_(correlation(viewed[:, -half:]))
        matrix = whole[0]
        for each in (whole, apart):
            each[1:] -= each[0]
        damped = [
            _damped(matrix, centre + ridge * identity(centre), half_way) for ridge, half_way in _WHITENINGS
        ]
        lagged = (series[1:] * series[:-1]).mean(dim=0)
        others = [*damped[:-1], unit_diagonal(damped[-1]), lagged + lagged[:, None]]
        views = torch.stack([*whole, *others]).mul_(pairs)
        apart *= pairs * (half / len(series) / 2) ** 0.5
        products = [each.flatten(1) @ each.flatten(1).T for each in (views[:_SERIES_VIEWS], apart)]
        shortness = series.new_tensor(1 / len(series))
        return cls(
            pairs,
            views,
            views[0].square(),
            apart[0].square(),
            torch.stack(products).double(),
            shortness,
            (views[0].clone(),),
            centre,
        )


def _values(moments: Moments) -> list[Any]:
    return [getattr(moments, field.name) for field in fields(moments)]


def centre_of(total: Tensor, scans: int, prior: Tensor) -> Tensor:
    """A rough mean of a site, from the `total` of its matrices."""
    return (total + 2 * prior) / (scans + 2)


def draft_long_scan(own: Moments, site: Moments, prior: Tensor) -> Draft:
    """For one scan, from sums that include it. The fewer its peers, the more a `prior` [N, N] stands in for them."""
    valid, matrix = own.pairs, own.views[0]
    peers, shares = (site.pairs - valid).unsqueeze(0), valid.flatten() / valid.sum().clamp_min(1)
    means, (scatter, noises), (scans, spread, usual_noise) = site.means, site.covariances, site.levels

    def average(values: Tensor) -> Tensor:
        return values.flatten() @ shares

    # The prior is fitted to the site's level and contrast, which differ with the pipeline.
    pattern = prior - average(prior)
    prior = average(means[0]) + pattern * average(pattern * means[0]) / average(pattern.square()).clamp_min(
        1e-8
    )
    worth = spread / (average((means[0] - prior).square()) - spread / scans).clamp_min(spread / 20)
    mean = (site.views[0] - matrix + worth * prior) / (peers[0] + worth) * valid
    noise = usual_noise * own.shortness / (site.shortness / scans)
    signal = (spread - usual_noise).clamp_min(spread / 10) + spread / (scans - 1 + worth)
    share = signal / (signal + noise)

    departure = matrix - mean
    contrasts = torch.addcdiv(own.views[1:], site.views[1:], peers + 1, value=-1).mul_(valid)
    # The site's own best blend of the views (empirical Bayes), less what the base has.
    ridged = scatter + torch.diag(0.1 * scatter.diagonal() + 1e-8)
    blend = torch.linalg.solve(ridged, (1 - share) * scatter[:, 0] - noises[:, 0] * noise / usual_noise)
    known = (scans - 1) / (scans - 1 + _PEERS_TO_TRUST)
    blended = known * (
        blend[0] * departure + torch.einsum("v,vij->ij", blend[1:], contrasts[: _SERIES_VIEWS - 1])
    )

    many, few = site.bands
    sides = [many @ departure, few @ contrasts[2], few @ contrasts[3]]
    (varied, noisy), strength = site.log_ratios, mean - average(mean)
    rows = (departure * valid).sum(dim=1) / valid.sum(dim=1).clamp_min(1)
    forms = [
        *(departure * each for each in (1, varied, strength)),
        *(average(departure) * each for each in (valid, strength)),
        rows + rows[:, None],
        blended,
        *contrasts[:-1],
        *((each + each.T) / 2 for each in sides),
        sides[0] @ many,
        (mean - few @ mean) / (scans - 1 + worth),
        site.like_peers(own),
    ]
    context = [
        mean,
        contrasts[-1],
        varied,
        noisy,
        (own.noise / noise).sqrt(),
        (average(own.noise) / noise).clamp_min(0.01).log(),
        (average(departure.square()) / (signal + noise)).clamp_min(0.01).log(),
        share - 0.5,
        scans.rsqrt(),
    ]
    # Corrections fade with the noise, so that a very long scan is left as it is.
    scale = 4 * share * (1 - share)
    return Draft(
        (mean + share * departure)[None],
        torch.stack(forms).mul_(scale * valid).permute(1, 2, 0)[None],
        torch.stack(torch.broadcast_tensors(*context)).mul_(valid).permute(1, 2, 0)[None],
        valid[None],
        (share * noise).expand(1, len(valid)),
    )


def kept_distinct(estimate: Tensor, draft: Draft, amounts: Tensor) -> Tensor:
    """An estimate [1, N, N] with less of what the person shares with particular peers, which is the last form.

    The least squared error would make people a little easier to mistake for each other than their raw scans are.
    No more is taken out than the linear start's `amounts` put in.
    """
    return estimate - float(amounts[-1].clamp(0, _DISTINCT)) * draft.forms[..., -1]
