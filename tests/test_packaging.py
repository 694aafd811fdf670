import inspect
import os
import subprocess
import sys
import zipfile
from typing import get_args

import pytest
from pydantic import BaseModel

import calibrant
from calibrant import results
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
        "backtest",
        "fit",
        "load",
        "report",
        "summary_sql",
        "thresholds",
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


def test_the_client_needs_only_what_it_declares_and_yields_to_the_whole_product(
    server, model_id, tmp_path
):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT / "client", check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert not any(name.startswith("calibrant/") for name in wheel.namelist())
        wheel.extractall(site := tmp_path / "site")
    server.client.fit(model_id, *binary(200))
    job = f"""
import sys
sys.path[:] = [{str(site)!r}, *(path for path in sys.path if not path.endswith("service"))]
sys.modules.update(dict.fromkeys(["scipy", "sklearn", "plotly", "fastapi", "sqlglot", "typer"]))
import calibrant, calibrant.results
with calibrant.Client({server.url!r}) as client, client.follow({model_id!r}) as follower:
    loaded = calibrant.load(client.export({model_id!r}))
    print(calibrant.__file__, loaded.apply([0.5]) == follower.apply([0.5], ids=["a"]))
calibrant.fit([0.5], [1])
"""
    done = python(job, cwd=tmp_path)
    assert (done.stdout.startswith(str(site)), done.stdout.split()[-1]) == (True, "True]"), (
        done.stderr
    )
    assert "not part of calibrant-client" in done.stderr
    assert server.client.drift(model_id).pending == 1
    both = python("import calibrant.server", env=os.environ | {"PYTHONPATH": str(site)})
    assert both.returncode == 0, both.stderr


def test_loading_and_applying_need_numpy_and_pydantic_alone(tmp_path):
    calibrant.fit(*binary(200)).save(tmp_path / "m.json")
    code = "import sys, calibrant; calibrant.load('m.json').apply([0.5]); print(*sys.modules)"
    loaded = set(python(code, cwd=tmp_path, check=True).stdout.split())
    assert loaded & {"scipy", "sklearn", "fastapi", "starlette", "httpx2", "sqlalchemy"} == set()


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        for field in annotation.model_fields.values():
            yield from models_in(field.annotation)
    for part in get_args(annotation):
        yield from models_in(part)


def test_every_type_that_a_caller_can_get_is_public():
    calls = [
        calibrant.report,
        calibrant.backtest,
        *filter(inspect.isfunction, vars(calibrant.Client).values()),
    ]
    calls += [p.fget for p in vars(calibrant.Calibrator).values() if isinstance(p, property)]
    returned = {m for call in calls for m in models_in(inspect.signature(call).return_annotation)}
    assert returned == {kind for name, kind in vars(results).items() if name[0].isupper()}
