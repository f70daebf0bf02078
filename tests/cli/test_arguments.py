import pytest

from parcelle.cli.arguments import spread_corpora
from parcelle.cli.main import build_parser


@pytest.mark.parametrize(
    ("command", "corpora", "overrides"),
    [
        ("pretrain default --data a b c --name n", ["a", "b", "c"], []),
        ("pretrain default --name n --data a --data b c seed=1", ["a", "b", "c"], ["seed=1"]),
        ("pretrain default --data site=1/a seed=1 --name n", ["site=1/a"], ["seed=1"]),
        ("pretrain --data a default --name n", ["a"], []),
    ],
)
def test_data_takes_several_corpora_and_leaves_the_other_words(command, corpora, overrides):
    arguments, rest = build_parser().parse_known_args(spread_corpora(command.split()))
    assert (arguments.config, arguments.data, arguments.overrides + rest) == ("default", corpora, overrides)


def test_help_lists_each_command_under_its_task():
    sections = {each.split(":")[0]: each for each in build_parser().format_help().split("\n\n")}
    assert "\n  finetune " in sections["diagnose"] and "\n  ingest " not in sections["diagnose"]
    assert "\n  ingest " in sections["get scans in, and check them"]
