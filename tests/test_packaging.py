import inspect
import os
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path
from typing import get_args

import grimp
import pytest
from pydantic import BaseModel

import calibrant
from calibrant import results
from harness.data import binary
from harness.servers import Server
from tests.support import ROOT

WAYS = "wheel", "sdist", "git", "editable"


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


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the working tree's packages."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("service", "client"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = "git", "-c", "user.name=tests", "-c", "user.email=tests@example.com"
    for arguments in (["init"], ["add", "."], ["commit", "--message", "The working tree"]):
        run(*git, *arguments, cwd=folder)
    return folder


def install(checkout, package, way, folder):
    """Into a prefix of its own. This returns the path to import it from."""
    source = [checkout / package]
    if way in ("wheel", "sdist"):
        run(sys.executable, "-m", "hatchling", "build", "-t", way, "-d", folder, cwd=source[0])
        source = [next(folder.glob("calibrant*"))]
    elif way == "git":
        source = [f"git+{checkout.as_uri()}#subdirectory={package}"]
    else:
        source.insert(0, "--editable")
    options = (
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--no-compile",
        "--ignore-installed",
    )
    run(sys.executable, "-m", "pip", "install", *options, "--prefix", folder / "prefix", *source)
    (site,) = folder.glob("prefix/lib/*/site-packages")
    return os.pathsep.join([str(site), *(file.read_text().strip() for file in site.glob("*.pth"))])


@pytest.mark.parametrize("way", WAYS)
def test_the_product_installs_and_serves_outside_the_checkout(checkout, way, tmp_path):
    path = install(checkout, ".", way, tmp_path)
    job = """
import calibrant, calibrant.server.app, importlib.resources
assert (importlib.resources.files("calibrant") / "server/web/templates/model.html").is_file()
print(calibrant.__file__, calibrant.fit([0.9] * 40, [1, 1, 1, 0] * 10).apply([0.9]).round(1))
"""
    printed = python(job, env=os.environ | {"PYTHONPATH": path}, cwd=tmp_path, check=True).stdout
    assert (str(ROOT) in printed, printed.split()[-1]) == (False, "[0.8]")
    if way == "sdist":  # which becomes a wheel on its way
        with Server(prefix=("env", f"PYTHONPATH={path}")) as server:
            server.client.fit("m", *binary(200))
            assert 0 < server.client.calibrate("m", [0.5])[0] < 1
            for page in ("/ui/models/m", "/static/style.css"):
                assert server.http.get(page).is_success


@pytest.mark.parametrize("way", WAYS)
def test_the_client_installs_and_needs_only_what_it_declares(
    checkout, way, server, model_id, tmp_path
):
    path = install(checkout, "client", way, tmp_path)
    server.client.fit(model_id, *binary(200))
    job = f"""
import pydoc, sys
sys.modules.update(dict.fromkeys(["scipy", "sklearn", "plotly", "fastapi", "sqlglot", "typer"]))
import calibrant, calibrant.results
assert "class Client" in pydoc.plain(pydoc.render_doc(calibrant))
with calibrant.Client({server.url!r}) as client, client.follow({model_id!r}) as follower:
    loaded = calibrant.load(client.export({model_id!r}))
    print(calibrant.__file__, loaded.apply([0.5]) == follower.apply([0.5], ids=["a"]))
calibrant.fit([0.5], [1])
"""
    done = python(job, env=os.environ | {"PYTHONPATH": path}, cwd=tmp_path)
    assert done.stdout.endswith("[ True]\n"), done.stderr
    assert (str(ROOT) in done.stdout, "not part of calibrant-client" in done.stderr) == (
        False,
        True,
    )
    assert server.client.drift(model_id).pending == 1


def test_both_packages_have_one_version_and_a_mixture_is_named(checkout, tmp_path):
    path = install(checkout, "client", "wheel", tmp_path)
    assert Path(path, f"calibrant_client-{calibrant.__version__}.dist-info").exists()
    Path(path, "calibrant-0.1.0.dist-info").mkdir()
    assert "Uninstall both" in python("import calibrant", env={"PYTHONPATH": path}).stderr


def test_loading_and_applying_need_numpy_and_pydantic_alone(tmp_path):
    calibrant.fit(*binary(200)).save(tmp_path / "m.json")
    code = "import sys, calibrant; calibrant.load('m.json').apply([0.5]); print(*sys.modules)"
    loaded = set(python(code, cwd=tmp_path, check=True).stdout.split())
    assert loaded & {"scipy", "sklearn", "fastapi", "starlette", "httpx2", "sqlalchemy"} == set()


def test_no_modules_import_each_other_in_a_circle_even_for_types():
    graph = grimp.build_graph("calibrant", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 300


def models_in(annotation, outer=()):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        for field in annotation.model_fields.values() if annotation not in outer else ():
            yield from models_in(field.annotation, (*outer, annotation))
    for part in get_args(annotation):
        yield from models_in(part, outer)


def test_every_type_that_a_caller_can_get_is_public():
    calls = [
        calibrant.report,
        calibrant.backtest,
        *filter(inspect.isfunction, vars(calibrant.Client).values()),
    ]
    calls += [p.fget for p in vars(calibrant.Calibrator).values() if isinstance(p, property)]
    returned = {m for call in calls for m in models_in(inspect.signature(call).return_annotation)}
    assert returned == {kind for name, kind in vars(results).items() if name[0].isupper()}
