"""A grid without Ray."""

from unittest.mock import patch

from parcelle.sweeps import grid


def trials_here(ran=None):
    """A context in which a grid's trials run in this process, and their points are added to `ran`."""

    def in_turn(context, trials):
        for trial in trials:
            list(trial.run(context))
            if ran is not None:
                ran.append(trial.point)

    return patch.object(grid, "_run", in_turn)


def run_here(run, ran=None):
    """The results of a planned grid."""
    with trials_here(ran):
        return grid.sweep_grid(run.context, run.blank).results
