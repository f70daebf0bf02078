"""`parcelle pretrain`."""

import os
from collections.abc import Callable, Sequence

from parcelle.cluster.executor import open_executor
from parcelle.corpus.selection import select
from parcelle.corpus.store import Place
from parcelle.pretraining.preparation import plan_run
from parcelle.pretraining.request import Request, resolve_request
from parcelle.pretraining.stages import finish
from parcelle.tracking.registry import Version, require_valid_name
from parcelle.training.loop import Report


def pretrain(
    config: str | os.PathLike[str],
    data: Place | Sequence[Place],
    name: str,
    overrides: Sequence[str] = (),
    on_report: Callable[[Report], None] = lambda report: None,
) -> Version:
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
    return run_request(resolve_request(config, overrides), data, name, on_report)


def run_request(
    request: Request, data: Place | Sequence[Place], name: str, on_report: Callable[[Report], None]
) -> Version:
    """`pretrain` for a config that is resolved already. The command resolves it before this module's slow imports."""
    require_valid_name(name)
    with open_executor() as executor:
        scans = select(data, request.config.data.where, request.config.data.atlases, executor)
        run, folder = plan_run(request, scans, name)
        return finish(run, folder, name, on_report)
