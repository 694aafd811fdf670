import os
import subprocess
import sys
import zipfile

import pytest

import calibrant
from harness.data import binary
from harness.servers import Server
from tests.support import ROOT


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_the_public_surface_is_small():
    assert dir(calibrant) == [
        "AsyncClient",
        "CalibrantError",
        "Calibrator",
        "Client",
        "fit",
        "load",
        "report",
    ]


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("calibrant", {"numpy", "pydantic"}),
        ("calibrant.cli", {"numpy", "pydantic"}),
        ("calibrant.client", {"scipy", "fastapi"}),
        ("calibrant.server.app", {"torch", "sklearn", "pandas"}),
    ],
)
def test_imports_load_only_what_they_need(module, unwanted):
    loaded = python(f"import sys, {module}; print(*sys.modules)", check=True).stdout.split()
    assert unwanted & set(loaded) == set()


def test_the_losses_say_how_to_get_torch():
    done = python("import sys; sys.modules['torch'] = None; import calibrant.losses")
    assert 'pip install ".[torch]"' in done.stderr


def test_a_built_wheel_serves_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    found = python(
        "import calibrant; print(calibrant.__file__)", env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert found.stdout.startswith(str(site))
    with Server(prefix=("env", f"PYTHONPATH={site}")) as server:
        server.client.fit("m", *binary(200))
        assert 0 < server.client.calibrate("m", [0.5])[0] < 1
        assert all(
            server.http.get(path).is_success for path in ("/ui/models/m", "/static/style.css")
        )
