"""Each way to install gives a package that needs nothing else. No test downloads, so the build tools are ours."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import sennet

pytestmark = pytest.mark.timeout(400)
PRODUCER = """
import array, sennet
with sennet.Producer("frames", 2, "float32") as producer:
    producer.await_consumers(1, 60)
    producer.send(array.array("f", [1, 2]))
"""
CONSUMER = """
import sennet
print([(f.dtype, memoryview(f.tobytes()).cast("f").tolist()) for f in sennet.Consumer("frames", timeout=60)])
"""


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    subprocess.run([sys.executable, "-m", "build", "-snx", "-o", folder, Path(__file__).parents[2]], check=True)
    return next(folder.glob("*.tar.gz"))


def repository_of(sdist, folder):
    if not shutil.which("git"):
        pytest.skip("there is no git")
    with tarfile.open(sdist) as archive:
        archive.extractall(folder, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    tree = next(folder.iterdir())
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        subprocess.run(["git", *command.split()], cwd=tree, check=True, stdout=subprocess.DEVNULL)
    return f"git+{tree.as_uri()}"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_installed_package_runs_a_producer_and_a_consumer(kind, sdist, tmp_path, tmp_path_factory):
    if kind == "wheel":
        source = next(Path(sennet.__file__).parents[2].glob("wheel/*.whl"))
    else:
        source = sdist if kind == "sdist" else repository_of(sdist, tmp_path_factory.mktemp("git"))
    options = "--no-index --no-build-isolation --no-cache-dir -Ccmake.build-type=Debug --target .".split()
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], cwd=tmp_path, check=True)
    bare = [sys.executable, "-E", "-S", "-c"]
    with subprocess.Popen([*bare, PRODUCER], cwd=tmp_path) as producer:
        assert subprocess.check_output([*bare, CONSUMER], cwd=tmp_path) == b"[('float32', [1.0, 2.0])]\n"
    assert producer.returncode == 0
    installed = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert sennet.__version__.encode() in subprocess.check_output([tmp_path / "bin/sennet", "--version"], env=installed)
    assert [path.name for path in tmp_path.rglob("libsennet*")] == ["libsennet.so.0"]
    assert {"py.typed", "_core.pyi", "kernels.ptx"} <= {path.name for path in (tmp_path / "sennet").iterdir()}
