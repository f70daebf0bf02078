"""`parcelle pretrain`."""

import os
from collections.abc import Callable, Sequence

from parcelle.cluster.executor import open_executor
from parcelle.corpus.store import Place
from parcelle.pretraining.resume import plan_run
from parcelle.pretraining.stages import finish
from parcelle.tracking import registry
from parcelle.training.loop import Report


def pretrain(
    config: str | os.PathLike[str],
    data: Place | Sequence[Place],
    name: str,
    overrides: Sequence[str] = (),
    on_report: Callable[[Report], None] = lambda report: None,
) -> registry.Version:
    """Pretrain a model and register it. The same call again resumes it, or finds it done.

    Args:
        config: A YAML file, or a shipped name such as `default`.
        data: One corpus or several, on any atlases.
        name: What to register the model as.
        overrides: Settings as `key=value`, such as `targets=[abide,age]`.
        on_report: Called with the run's progress every few steps.

    Returns:
        The registered version. It has a `uri`, and goes wherever a model does.
    """
    registry.require_valid_name(name)
    with open_executor() as executor:
        run, folder = plan_run(config, data, name, overrides, executor)
        return finish(run, folder, name, on_report)
