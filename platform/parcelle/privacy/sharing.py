"""Whether a model may be exported, and what is removed from it first."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from parcelle.bundle.contents import NORM
from parcelle.core.errors import ParcelleError
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.restorer.inputs import RestorerInput
from parcelle.norms.norms import NORMS_LABEL
from parcelle.people.training_record import TrainingRecord
from parcelle.privacy.membership import ENOUGH_PEOPLE, LIMIT, WEIGHTS, Membership, worst_test
from parcelle.privacy.stored_parts import ALIGNMENT

logger = logging.getLogger(__name__)

_PRIVATE_FACTS = ("run", "sweep", "aliases", "corpora")
_NARROW_RANK = 8


def prepare_export(
    model: Model, tests: Sequence[Membership], as_patient_data: bool, all_heads: bool
) -> Model:
    """The model as it is exported. Without `as_patient_data`, one that could identify people is refused."""
    model = model if all_heads else _with_own_head(model)
    backbone, people = model.network and _without_paths(model.network), model.record
    facts = {key: value for key, value in model.facts.items() if key not in _PRIVATE_FACTS}
    if as_patient_data:
        people = people.for_export()
    else:
        if backbone:
            backbone, tests = _without_optional_parts(backbone, tests)
        traced = sorted({test.atlas for test in tests if test.part == ALIGNMENT and test.verdict != "passed"})
        tests = [test for test in tests if test.part != ALIGNMENT or test.atlas not in traced]
        if reason := _reason_to_refuse(model, tests):
            raise ParcelleError(
                f"This model is patient data: {reason}.",
                "To export it for those who may hold its training scans, add --as-patient-data. To share "
                f"freely, pretrain `default` with no `targets`, and set data.validation so that {ENOUGH_PEOPLE} "
                "people are held out on each atlas.",
            )
        labels = [each for each in people.labels if each.label != NORMS_LABEL]
        people = TrainingRecord(None, labels_known=people.labels_known and not labels)
        if traced:
            backbone, facts["unaligned"] = _unaligned(_without_paths(model.backbone), traced), traced
    heads = {
        name: replace(
            head, recipe={**head.recipe, "architecture": PurePath(head.recipe["architecture"]).stem}
        )
        for name, head in model.heads.items()
    }
    facts |= {"patient_data": as_patient_data, "membership": [test.to_json() for test in tests]}
    return replace(model, network=backbone, heads=heads, record=people, facts=facts)


def _with_own_head(model: Model) -> Model:
    """A fine-tuned or calibrated model without its parent's other heads and norms, which are about other people.

    Its record of those people stays, since its own head may have started from those heads.
    """
    if (own := model.facts.get("target", "")) not in model.heads:
        return model
    parts = {name: part for name, part in model.parts.items() if not name.startswith(NORM)}
    others = [name for name in model.heads if name != own] + ["the norms"] * (len(parts) < len(model.parts))
    if others:
        logger.info("The export has the head %s, and not %s. --all-heads keeps them.", own, ", ".join(others))
    return replace(model, heads={own: model.heads[own]}, parts=parts)


def _reason_to_refuse(model: Model, tests: Sequence[Membership]) -> str | None:
    if model.heads:
        return f"its heads ({', '.join(model.heads)}) show whose scans and labels they were fitted on"
    # A setting that another model's sweep chose says nothing of anyone.
    labels = (each for each in model.record.labels if each.label != NORMS_LABEL)  # Norms have their own test.
    if any(each.use != "selection" or "sweep" in model.facts for each in labels):
        return "it was trained on, or chosen by, people's labels, and must keep its record of them"
    if model.network and _is_narrow_kernel(model.network):
        tests = [
            test for test in tests if test.part != WEIGHTS or test.auc is None or test.verdict == "failed"
        ]
    if test := worst_test(tests):
        return f"what it holds must pass a membership test, with an AUC of {LIMIT} at most ({test})"
    return None


def _is_narrow_kernel(backbone: Backbone) -> bool:
    """Whether it is `default`'s network. Even 22 training people left no trace in that, beside 200 held out.

    So its test need only have run and not failed, which a cohort too small for a pass can show.
    """
    model = backbone.config.model.model_dump()
    return model["encoder"] == "anchor_kernel" and model["rank"] <= _NARROW_RANK


def _without_optional_parts(
    backbone: Backbone, tests: Sequence[Membership]
) -> tuple[Backbone, list[Membership]]:
    """A restorer without the means, transports and networks that did not pass, and the tests of what is left."""
    inputs = {name: each for name, each in backbone.preprocessors.items() if isinstance(each, RestorerInput)}
    failed = {(test.atlas, test.part) for test in tests if test.atlas in inputs and test.verdict != "passed"}
    if failed:
        logger.warning(
            "The export leaves behind what did not pass the membership test: %s. Geometry, the linear start and "
            "the scans at hand stand in for it, and --as-patient-data keeps it.",
            ", ".join(f"the {part} of {atlas}" for atlas, part in sorted(failed)),
        )
    kept = {
        name: each.without([part for atlas, part in failed if atlas == name]) for name, each in inputs.items()
    }
    left = [test for test in tests if (test.atlas, test.part) not in failed]
    backbone = replace(backbone, preprocessors={**backbone.preprocessors, **kept})
    if WEIGHTS not in {part for _, part in failed}:
        return backbone, left
    linear = Backbone.untrained(backbone.config, backbone.preprocessors)
    # The buffers are the linear start: some dozens of numbers.
    linear.objective.load_state_dict(dict(backbone.objective.named_buffers()), strict=False)
    return linear, [test for test in left if test.part != WEIGHTS]


def _without_paths(backbone: Backbone) -> Backbone:
    """The backbone without the settings that can name people, or paths on this machine."""
    config = backbone.config.without_filters()
    public = {
        "start_from": None,
        "targets": tuple(PurePath(target).stem for target in config.targets),
        "cluster": config.cluster.model_copy(update={"storage": None}),
    }
    return replace(backbone, config=config.model_copy(update=public))


def _unaligned(backbone: Backbone, atlases: Sequence[str]) -> Backbone:
    logger.warning(
        "The export places %s by geometry alone, so its embeddings there differ from this model's. The alignment "
        "that was learned from scans did not pass the membership test; --as-patient-data keeps it.",
        ", ".join(atlases),
    )
    plain = {atlas: backbone.preprocessors[atlas].unlearned() for atlas in atlases}
    return replace(backbone, preprocessors={**backbone.preprocessors, **plain}).extended({})
