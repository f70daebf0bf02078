"""The neural dynamics extension (geometry paper, section 2.5).

Series are merged into the coarse regions, resampled to one TR and padded to one length. GRUs encode and decode them.
"""

import logging
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor, nn

from parcelle.connectome.correlation import standardise
from parcelle.connectome.parcellation import membership
from parcelle.core.errors import ParcelleError
from parcelle.corpus.connectomes import Connectomes
from parcelle.corpus.selection import Selection
from parcelle.graph.batch import Features
from parcelle.models.autoencoder.config import DynamicsConfig

logger = logging.getLogger(__name__)


def _no_series(scan: str) -> ParcelleError:
    return ParcelleError(
        f"A model with autoencoder.dynamics.enabled reads time series, but {scan} came as a matrix.",
        "Ingest the series, or use a model without dynamics.",
    )


def fit_timing(settings: DynamicsConfig, scans: Selection) -> np.ndarray:
    """The model's TR in seconds, NaN if no scan states one, and the most volumes that it reads: [2]."""
    table = scans.scans
    if (missing := table["scan"][table["volumes"].isna()]).size:
        raise _no_series(f"scan {missing.iloc[0]}")
    unknown = table["scan"][table["tr"].isna()]
    if len(unknown) == len(table) and settings.tr is None:
        logger.warning(
            "No scan states its TR, so all are taken to have the same. If not, ingest a tr column."
        )
        return np.array([np.nan, settings.volumes or table["volumes"].max()])
    if unknown.size:
        raise ParcelleError(
            f"Series are resampled to one TR, but {len(unknown)} of {len(table)} scans state none, such as "
            f"{unknown.iloc[0]}.",
            "Ingest them with a tr column, or leave them out with data.where='tr > 0'.",
        )
    tr = settings.tr or table["tr"].mode().iloc[0]
    return np.array([tr, settings.volumes or np.ceil((table["volumes"] * table["tr"] / tr).max())])


def padded_series(scans: Connectomes, clusters: np.ndarray, timing: np.ndarray) -> Features:
    """Z-scored `series` [B, T, K], zero past each scan's number of `volumes` [B]. Longer ones are cut."""
    target, limit, members = float(timing[0]), int(timing[1]), membership(clusters)
    padded = np.zeros((len(scans), limit, members.shape[1]), dtype=np.float32)
    volumes = np.zeros(len(scans), dtype=np.int64)
    if np.isnan(target) and len(np.unique(scans.tr[~np.isnan(scans.tr)])) > 1:
        raise ParcelleError(
            "These scans differ in TR, and the model cannot resample them because its training scans "
            "stated none.",
            "Train it on a corpus with a tr column.",
        )
    for row, (series, tr) in enumerate(zip(scans.series, scans.tr, strict=True)):
        if series is None:
            raise _no_series("a scan")
        merged = series.astype(np.float32) @ members
        if not np.isnan(target):
            if np.isnan(tr):
                raise ParcelleError(
                    f"The model reads series at a TR of {target:g} s, but a scan has no TR.",
                    "Ingest it with a tr column, or give tr= to `embed`.",
                )
            merged = resample(merged, float(tr), target)
        volumes[row] = min(len(merged), limit)
        padded[row, : volumes[row]] = standardise(merged[:limit])[0]
    return {"series": padded, "volumes": volumes}


def resample(series: np.ndarray, tr: float, target: float) -> np.ndarray:
    """A [T, N] series taken every `tr` seconds, as if taken every `target`, filtered against aliasing."""
    ratio = Fraction(tr / target).limit_denominator(100)
    if ratio == 1:
        return series
    from scipy.signal import resample_poly  # Slow to import, and most corpora have one TR.

    return resample_poly(series, max(ratio.numerator, 1), ratio.denominator, axis=0, padtype="line")


def recorded(series: Tensor, volumes: Tensor) -> Tensor:
    """Which steps of padded [B, T, N] series were recorded: -> [B, T, 1]."""
    return (torch.arange(series.shape[1], device=series.device) < volumes.unsqueeze(1)).unsqueeze(2)


class SeriesEncoder(nn.Module):
    def __init__(self, config: DynamicsConfig, regions: int, width: int) -> None:
        super().__init__()
        self.recurrent = nn.GRU(regions, config.width, batch_first=True)
        self.summarise = nn.Sequential(nn.Linear(config.width, width), nn.GELU())  # φ_time

    def forward(self, series: Tensor, volumes: Tensor) -> Tensor:
        """[B, T, N], [B] -> [B, D]. A state depends on the past alone, so padding changes no recorded step."""
        states = self.recurrent(series)[0] * recorded(series, volumes)
        return self.summarise(states.sum(dim=1) / volumes.unsqueeze(1))


class SeriesDecoder(nn.Module):
    def __init__(self, config: DynamicsConfig, regions: int, latents: int) -> None:
        super().__init__()
        self.initial = nn.Linear(latents, config.rank)
        self.context = nn.Linear(latents, config.rank)
        self.recurrent = nn.GRU(config.rank, config.rank, batch_first=True)
        self.readout = nn.Linear(config.rank, regions)

    def forward(self, latents: Tensor, steps: int) -> Tensor:
        """Eq. 18 to 20: [B, latents] -> [B, steps, N]."""
        context = self.context(latents).unsqueeze(1).expand(-1, steps, -1)
        return self.readout(self.recurrent(context, self.initial(latents).unsqueeze(0))[0])
