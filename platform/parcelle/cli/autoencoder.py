"""Commands that analyse an autoencoder, and generate scans from it."""

import argparse

from parcelle.cli.arguments import MODEL_HELP, Commands, add_command, add_data, options_of


def register(commands: Commands) -> None:
    parser = add_command(commands, "analyze", _analyze)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_data(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the report")
    parser.add_argument("--atlas", help="default: the one with the most scans")
    parser.add_argument("--where", metavar="FILTER", help='only some scans, as in "motion < 0.3"')
    parser.add_argument(
        "--phenotypes",
        nargs="+",
        metavar="COLUMN",
        help="predict these; default: diagnosis, age, sex, iq and the like",
    )
    parser.add_argument(
        "--family", metavar="COLUMN", help="relatives share a fold; default: family and the like"
    )
    parser.add_argument("--task", metavar="COLUMN", help="default: task")
    parser.add_argument(
        "--behaviour", nargs="+", metavar="COLUMN", help="default: accuracy, rt, iq and the like"
    )
    parser.add_argument("--covariates", nargs="*", metavar="COLUMN", help="default: age and sex")
    parser.add_argument("--seed", type=int, default=0, help="for folds, subsamples and generated scans")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier analysis in DIR")

    parser = add_command(commands, "generate", _generate)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--count", type=int, required=True, metavar="N", help="how many scans to write")
    parser.add_argument("--out", required=True, metavar="CORPUS", help="a new folder")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other scans")
    parser.add_argument("--atlas", help="needed if the model has several")
    parser.add_argument(
        "--condition", metavar="COLUMN", help="give each scan a class, such as a diagnosis or task"
    )
    parser.add_argument(
        "--classes", nargs="+", default=(), metavar="CLASS", help="in equal numbers; default: all"
    )
    parser.add_argument(
        "--detail",
        action="store_true",
        help="also copy how classes differ beyond the latents; this is patient data",
    )
    parser.add_argument(
        "--data", action="append", metavar="CORPUS", help="the model's training corpora, if they have moved"
    )
    parser.add_argument(
        "--walk", type=int, metavar="PC", help="follow this principal component of the latents"
    )
    parser.add_argument(
        "--line",
        type=_latent,
        nargs=2,
        metavar=("FROM", "TO"),
        help='go between two latents, each "[0.3, -1, …]"',
    )
    parser.add_argument(
        "--as-patient-data", action="store_true", help="write scans that can give training people away"
    )


def _latent(text: str) -> list[float]:
    try:
        return [float(value) for value in text.strip("[] \n").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f'{text!r} is not a list of numbers, such as "[0.3, -1]"') from None


def _analyze(arguments: argparse.Namespace) -> None:
    """Report on an autoencoder's reconstructions, latent space and generated scans."""
    from parcelle.core.storage import Location
    from parcelle.workflows.analyze import analyze

    metrics = analyze(**options_of(arguments))
    if errors := metrics.get("reconstruction"):
        who = "people, whom it may have seen" if metrics["people_seen"] == "unknown" else "unseen people"
        print(
            f"Mean squared error on {errors['people']} {who}: model {errors['model']:.5f}, "
            f"PCA {errors['pca']:.5f}, training mean {errors['mean']:.5f}."
        )
    for column, found in (metrics.get("phenotypes") or {}).items():
        print(
            f"{column}, {'AUC' if found['classes'] else 'R²'} on {found['people']} people: "
            f"latents {found['model']:.3f} ({found['model_low']:.3f} to {found['model_high']:.3f}), "
            f"PCA {found['pca']:.3f}."
        )
    if tasks := metrics.get("task_decoding"):
        print(f"Accuracy on {tasks['tasks']} tasks: model {tasks['model']:.3f}, PCA {tasks['pca']:.3f}.")
    if scores := metrics.get("generation"):
        print(f"Generated scans: 1-NN accuracy {scores['nn_accuracy']:.3f}, edge KS {scores['edge_ks']:.3f}.")
    if any(test["verdict"] != "passed" for test in metrics.get("privacy", ())):
        print("Generated scans do not pass the membership test, so they are patient data. See the report.")
    for section, reason in metrics["left_out"].items():
        print(f"Left out: {section if ' ' in section else section.replace('_', ' ')}. {reason}")
    print(f"Report{' (synthetic data)' * metrics['synthetic']}: {Location.of(arguments.out) / 'report.html'}")


def _generate(arguments: argparse.Namespace) -> None:
    """Write a synthetic corpus of correlation matrices from an autoencoder."""
    from parcelle.workflows.generate import generate

    corpus = generate(**options_of(arguments))
    print(
        f"Wrote {len(corpus.scans)} synthetic scans on atlas {', '.join(corpus.atlases)} to {corpus.location}."
        + " They are patient data." * arguments.as_patient_data
    )
    if isinstance(found := corpus.notes.get("usefulness"), str):
        print(f"No classifier was trained on them and tested on real scans. {found}")
    elif found:
        print(
            f"A classifier that is trained on them tells {corpus.notes['condition']} in {found['people']} real, "
            f"held-out people with an AUC of {found['generated']:.3f} ({found['generated_low']:.3f} to "
            f"{found['generated_high']:.3f}). Trained on the real scans, it has {found['real']:.3f}."
        )
