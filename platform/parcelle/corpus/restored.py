"""What a restored corpus records of how it was made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from parcelle.core.wording import counted

NOTE = "restored"
"""Its key among the corpus's notes."""
MEASURED = "measured"
"""The corpus, inside a restored one, that holds the matrices as they were measured."""


@dataclass(frozen=True)
class Restored:
    model: str
    """The restorer's name and version, if it was registered."""
    filled_scans: int
    filled_regions: int
    shrunk_scans: int
    carried_from: Sequence[str]
    """The atlases whose scans were carried to the corpus's own."""
    left_out: Mapping[str, str]
    """Why, by the scan's ID."""

    def __str__(self) -> str:
        """A sentence for reports."""
        changes = [
            f"{counted(self.filled_regions, 'dead region')} in {counted(self.filled_scans, 'scan')} filled in",
            *[f"{counted(self.shrunk_scans, 'scan')} shrunk towards their site's mean"]
            * bool(self.shrunk_scans),
            *[f"scans carried over from atlas {' and '.join(self.carried_from)}"] * bool(self.carried_from),
        ]
        model = f"the model {self.model}" if self.model else "a model"
        return f"The corpus was restored by {model}, without labels: {', '.join(changes)}."
