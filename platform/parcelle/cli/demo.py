"""The command that shows the whole product on synthetic cohorts."""

import argparse

from parcelle.cli.arguments import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "demo", _demo)
    parser.add_argument(
        "--out",
        default="parcelle-demo",
        metavar="DIR",
        help="the folder for everything it writes; default: %(default)s",
    )


def _demo(arguments: argparse.Namespace) -> None:
    """Show pretraining, diagnosis, restoring and deviations on synthetic cohorts, with nothing to download."""
    from sklearn.metrics import roc_auc_score

    from parcelle.cli.diagnosis import print_results
    from parcelle.cli.progress import TrainingProgress
    from parcelle.heads.status import OK, counts_of
    from parcelle.workflows.demo import demo

    with TrainingProgress() as progress:
        done = demo(arguments.out, progress)
    print(f"\nIn the small lab, of {done.results.study.people} people:\n")
    print_results(done.results, f"{arguments.out}/results")

    ranked = done.ranked.dropna(subset="score")
    auc = roc_auc_score(ranked["diagnosis"] == "patient", ranked["score"])
    called = done.diagnosed[done.diagnosed["status"] == OK]
    right = (called["prediction"] == called["diagnosis"]).groupby(called["diagnosis"])
    counts = " and ".join(f"{each.sum()} of {len(each)} {name}s" for name, each in right)
    print(f"\nAt the new site, on atlas {ranked['atlas'].iloc[0]}, which the model had never seen:\n")
    print(
        f"Before calibration: {counts_of(done.ranked['status'])}. Their scores rank the patients with AUC {auc:.3f}."
    )
    print(f"After calibration: {counts_of(done.diagnosed['status'])}. The diagnosis is right for {counts}.")

    filled = done.filled
    print(
        f"\nIn a scan with {filled.regions} regions hidden, their restored connections are off by {filled.error:.3f}. "
        f"The mean of the other scans is off by {filled.error_of_mean:.3f}."
    )
    _, own = next(done.deviations.of_subject(done.patient))
    assert own
    regions = ", ".join(f"{row.region} (z = {row.z:+.1f})" for row in own.regions[:3].itertuples())
    print(f"\nIn patient {done.patient}, the regions {', '.join(done.lesion)} were cut off.")
    print(f"They depart most from the norm in {regions}.")
    print(f"Their page: {arguments.out}/deviations/person.html")
