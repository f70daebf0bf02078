"""Lets nilearn, which takes only series, start from correlation matrices."""

from typing import Self

import numpy as np
from sklearn.covariance import EmpiricalCovariance


class GivenMatrix(EmpiricalCovariance):
    def fit(self, matrix: np.ndarray, y: None = None) -> Self:
        self.covariance_ = (matrix + np.eye(len(matrix))) / 2
        return self
