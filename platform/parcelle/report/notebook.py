"""What `finetune` and `evaluate` return: the results, as a notebook or a Python prompt shows them."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Self

from parcelle.core.errors import ParcelleError
from parcelle.evaluation.results import Results
from parcelle.model import Model
from parcelle.report import diagnosis_tables
from parcelle.report.diagnosis import diagnosis_page, findings, summary_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(Results):
    """The results of `finetune` or `evaluate`. It prints, and shows in a notebook, as three answers and a table.

    Attributes:
        model: The model that `finetune` fitted on everyone, or the one that `evaluate` was given.
    """

    model: Model

    @classmethod
    def of(cls, results: Results, model: Model) -> Self:
        return cls(**{each.name: getattr(results, each.name) for each in fields(Results)}, model=model)

    def __repr__(self) -> str:
        answers = "Synthetic data. " * self.synthetic + "\n".join(findings(self, "verdict"))
        return "\n\n".join([answers, diagnosis_tables.aligned(diagnosis_tables.summary(self))])

    def _repr_html_(self) -> str:
        return summary_html(self)

    def plot_scores(self) -> "Figure":
        """Each method's score, with its 95% interval and its folds."""
        from parcelle.report import diagnosis_figures

        return diagnosis_figures.methods(self)

    def plot_predictions(self) -> "Figure":
        """The ROC curve, calibration and confusion matrix or, for a measurement, predicted against true values."""
        from parcelle.report import diagnosis_figures

        if not self.study.target.classes:
            return diagnosis_figures.agreement(self)
        return (diagnosis_figures.roc if self.board.ranks_only else diagnosis_figures.roc_and_calibration)(
            self
        )

    def plot_pattern(self, place: int = 0) -> "Figure":
        """The connections that drove the prediction, on a brain if the atlas has geometry.

        Args:
            place: Which of `patterns` to draw. There is one for each atlas and, with more than two, each class.
        """
        from parcelle.report import brain_figures

        if not self.against_chance.beats:
            raise ParcelleError(
                "The model was not shown to beat chance, so its pattern may be noise and is not drawn.",
                "Its numbers are in `patterns`.",
            )
        anatomy = self.anatomy[place]
        return (brain_figures.glass_brain if anatomy.geometry else brain_figures.regions_and_connections)(
            anatomy
        )

    def figures(self) -> dict[str, "Figure"]:
        """Every figure of the report, by the name of its file in `figures/`."""
        return diagnosis_page(self).figures
