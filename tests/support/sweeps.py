"""A grid without Ray."""

from unittest.mock import patch

from parcelle.sweeps import grid
from parcelle.sweeps.trials import recorded, run_trial


def trials_here(ran=None):
    """A context in which a grid's trials run in this process, and their points are added to `ran`."""

    def in_turn(context, trials):
        for trial in trials:
            scans = context.scans(trial.config)
            scores = run_trial(trial.folder, trial.config, scans, context.scorer, method=trial.method)
            list(recorded(trial.folder, trial.point, scores))
            if ran is not None:
                ran.append(trial.point)

    return patch.object(grid, "_run", in_turn)


def run_here(run, ran=None):
    """The results of a planned grid."""
    with trials_here(ran):
        return grid.sweep_grid(run.context, run.blank).results
