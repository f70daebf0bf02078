import subprocess
import sys
from pathlib import Path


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
