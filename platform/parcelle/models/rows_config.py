"""The settings of models that read rows of a connectivity matrix."""

from typing import Literal

from parcelle.core.config import OpenShare, Section, Unread
from parcelle.models.config import PretrainConfig


class InputConfig(Section):
    features: Literal["pearson", "tangent", "log"] = "pearson"
    """The matrix whose rows are the node features. With `tangent`, a model cannot embed an unseen atlas."""
    shrinkage: OpenShare = 0.5
    """How far matrices are shrunk towards the identity before the tangent map."""
    standardise: bool = False
    """Z-score each connection over the training scans. The model then cannot embed an unseen atlas."""

    @property
    def needs_reference(self) -> bool:
        """Whether an atlas's scans cannot be read until statistics have been fitted on it."""
        return self.features == "tangent" or self.standardise

    def unread(self) -> Unread:
        return {} if self.features == "tangent" else {"shrinkage": ("input.features",)}


class RowsConfig(PretrainConfig):
    input: InputConfig = InputConfig()

    @property
    def reads_mean(self) -> bool:
        """Whether an atlas's own layers are built from its mean training scan."""
        return True
