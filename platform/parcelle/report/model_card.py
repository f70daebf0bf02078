"""A model described for a person: the lines of `models show`, and the card that goes with an export."""

import html
import re
from collections.abc import Mapping
from typing import Any

from parcelle import __version__
from parcelle.core.wording import counted
from parcelle.models.config import InputConfig
from parcelle.privacy.membership import LIMIT, Membership

_PATIENT_DATA = (
    "**This folder is patient data.** It can show who was in the training set, and it holds salted hashes of their "
    "IDs and scans. Give it only to those who may hold the scans themselves."
)
_SHAREABLE = (
    f"This model has no heads and no record of people, and failed no membership test (an AUC above {LIMIT}). "
    "That is no proof of privacy: a stronger test may find more."
)
_CLOSING = """\
## Intended use

Research on functional connectomes: embedding scans, and fine-tuning on your own labels. It is not a medical device,
and must not guide anyone's care.

## Limits

- Scores come from the cohorts above. Expect less at another site, or with another pipeline or atlas.
- `predict` gives each scan a `status`. Where that is `shifted`, run `parcelle calibrate` on some local people first.

## Loading

It was written by parcelle {version}. Nothing in it is pickled. With `FOLDER` for this folder:

```python
import parcelle

model = parcelle.load("FOLDER")
embeddings = model.embed([series], atlas="ATLAS")  # time × region arrays
{predict}```
"""
_PREDICT = 'table = model.predict([series], atlas="ATLAS", target="HEAD")\n'


def description(summary: Mapping[str, Any]) -> dict[str, list[str]]:
    """Lines of plain text under their titles, from `Model.summary`."""
    placed, unaligned = summary["atlases_with_shared_weights"], summary.get("unaligned", ())
    shared = summary["atlases"] if summary["config"].get("autoencoder", {}).get("carry_to") else placed
    sections = {
        "Model": _model(summary),
        "Data": _data(summary),
        "Atlases": [
            f"{name}: {regions} regions, {'shared weights' if name in shared else 'layers of its own'}"
            + ", placed by geometry alone, without the alignment that it was trained with"
            * (name in unaligned)
            for name, regions in summary["atlases"].items()
        ]
        + ["It also embeds any other atlas that has geometry."]
        * (bool(placed) and _needs_no_fitting(summary)),
        "Heads": [_head(name, head) for name, head in summary["heads"].items()] or ["None"],
        "Scores": _scores(summary),
        "Membership tests after pretraining": [
            f"{test} ({test.verdict})".removesuffix(" (unknown)")
            for test in map(Membership.from_json, summary.get("membership", ()))
        ],
    }
    return {title: lines for title, lines in sections.items() if lines}


def model_card(summary: Mapping[str, Any]) -> str:
    """Markdown for an exported model."""
    blocks = [
        f"# {_text(summary.get('name', 'A parcelle model'))}",
        _PATIENT_DATA if summary["patient_data"] else _SHAREABLE,
    ]
    for title, lines in description(summary).items():
        blocks += [f"## {title}", "\n".join(f"- {_text(line)}" for line in lines)]
    return "\n\n".join(
        [*blocks, _CLOSING.format(version=__version__, predict=_PREDICT * bool(summary["heads"]))]
    )


def _needs_no_fitting(summary: Mapping[str, Any]) -> bool:
    inputs = summary["config"].get("input")
    return bool(inputs) and not InputConfig(**inputs).needs_reference


def _model(summary: Mapping[str, Any]) -> list[str]:
    kind, encoder = summary.get("kind", "untrained"), summary["config"]["model"]["encoder"]
    lines = [f"{kind.capitalize()} {encoder}, with {counted(summary['parameters'], 'parameter')}"]
    if "version" in summary:
        aliases = "".join(f", @{alias}" for alias in summary.get("aliases", ()))
        lines.append(f"Version {summary['version']} of {summary['name']}{aliases}")
    return lines + [f"Made from {summary.get('parent')}"] * bool(summary.get("parent"))


def _data(summary: Mapping[str, Any]) -> list[str]:
    lines = []
    if "scans" in summary:
        lines.append(
            f"Pretrained for {counted(summary['epochs'], 'epoch')} on {counted(summary['scans'], 'scan')} of "
            f"{_people(summary['people'])}, those for validation included"
        )
    if "labelled_people" in summary:
        lines.append(
            f"Fine-tuned on {summary['label']} of {_people(summary['labelled_people'])} (mode={summary['mode']})"
        )
    if done := summary.get("calibrated_on"):
        lines.append(f"Calibrated on {_people(done['people'])}, on {', '.join(done['atlases'])}")
    return lines + ["Some or all of the scans were synthetic."] * bool(summary.get("synthetic"))


def _head(name: str, head: Mapping[str, Any]) -> str:
    classes = f" ({', '.join(head['classes'])})" if head["classes"] else ""
    cohorts = ", ".join(f"{cohort} {count:,}" for cohort, count in head["cohorts"].items())
    return (
        f"{name}: {head['label']}{classes}, from {_people(head['people'])} ({cohorts}). "
        f"Calibrated on {', '.join(head['calibrated_atlases']) or 'no atlas'}"
        + "; ranks scans on any atlas with geometry"
        * head["ranks_on_any_atlas"]
    )


def _scores(summary: Mapping[str, Any]) -> list[str]:
    scores = summary.get("cross_validation", {})
    lines = [
        f"Cross-validated {metric.replace('auc', 'AUC')} for {summary['label']}: {scores[f'model_{metric}']:.3f}, "
        f"where tangent ridge has {scores[f'tangent_{metric}']:.3f}"
        for metric in (key.removeprefix("model_") for key in scores if key.startswith("model_"))
    ]
    if (loss := summary.get("validation_loss")) is not None:
        lines.append(f"Validation loss in pretraining: {loss:.4g}")
    return lines


def _people(count: int) -> str:
    return counted(count, "person", "people")


def _text(value: str) -> str:
    """Names come from users' files, so they must not become markup, links or new lines."""
    flat = html.escape(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", value), quote=False)
    return re.sub(r"[\\`*\[\]#|~$]|\b_|_\b|:(?=//)|(?<=www)\.", r"\\\g<0>", flat)
