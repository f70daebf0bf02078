import subprocess
import sys
from pathlib import Path

import pytest

from parcelle.core.errors import ParcelleError
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config


def test_the_source_root_does_not_hide_pythons_platform_module():
    root = Path(__file__).resolve().parents[1]
    assert not (root / "platform" / "__init__.py").exists()
    subprocess.run([sys.executable, "-c", "import platform; platform.python_version()"], cwd=root, check=True)


def test_help_imports_nothing_heavy():
    script = "import sys; from parcelle.cli.main import build_parser; build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "parcelle.cli.models" in loaded
    assert not {"torch", "numpy", "pandas", "ray", "mlflow"} & set(loaded)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("bundle.json", b'"format_version": ', b'"format_version": 9', "Upgrade parcelle"),
        ("bundle.json", b'"width": 96', b'"width": 48', "do not belong together"),
        ("arrays.safetensors", b"weights", b"", "damaged"),
    ],
)
def test_a_bundle_that_cannot_be_read_says_why(tmp_path, file, old, new, message):
    Model(Backbone.untrained(load_config("gmae"), {})).save(tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes().replace(old, new))
    with pytest.raises(ParcelleError, match=message):
        Model.load(tmp_path)


def test_one_flipped_byte_in_a_bundles_arrays_is_refused(tmp_path):
    Model(Backbone.untrained(load_config("gmae"), {})).save(tmp_path)
    content = bytearray((tmp_path / "arrays.safetensors").read_bytes())
    content[-100] ^= 1
    (tmp_path / "arrays.safetensors").write_bytes(content)
    with pytest.raises(ParcelleError, match="checksum"):
        Model.load(tmp_path)
