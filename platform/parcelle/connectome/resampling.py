"""Bring a series to another repetition time."""

from fractions import Fraction

import numpy as np


def resample(series: np.ndarray, tr: float, target: float) -> np.ndarray:
    """A [T, N] series taken every `tr` seconds, as if taken every `target`, filtered against aliasing."""
    ratio = Fraction(tr / target).limit_denominator(100)
    if ratio == 1:
        return series
    from scipy.signal import resample_poly  # Slow to import, and most corpora have one TR.

    return resample_poly(series, max(ratio.numerator, 1), ratio.denominator, axis=0, padtype="line")
