import pytest

from tests.support.plugin import install_example


@pytest.fixture
def example_plugin(tmp_path_factory, monkeypatch):
    monkeypatch.syspath_prepend(install_example(tmp_path_factory.mktemp("plugin")))
