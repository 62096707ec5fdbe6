"""Each way to install gives a package that needs nothing else. No test downloads, so the build tools are ours."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support import PATIENCE, built

import sennet

pytestmark = pytest.mark.timeout(400)
SOURCE = Path(__file__).parents[2]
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
WORKER = """
import os, signal, sys, sennet, torch
def build():
    return torch.nn.Linear(2, 1, bias=False)
def load():
    return build().apply(lambda layer: torch.nn.init.ones_(layer.weight))
try:
    exec(sys.stdin.read())
    print(model.weight.tolist(), os.path.relpath(sennet.__file__))
finally:
    os.kill(sennet.Store().stats().process, signal.SIGTERM)
"""


def repository_of_sdist(folder):
    if not shutil.which("git"):
        pytest.skip("there is no git")
    subprocess.run([sys.executable, "-m", "build", "-snx", "-o", folder, SOURCE], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    tree = folder / f"sennet-{sennet.__version__}"
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        subprocess.run(["git", *command.split()], cwd=tree, check=True, stdout=subprocess.DEVNULL)
    return f"git+{tree.as_uri()}"


@pytest.fixture(scope="module", params=["wheel", "git"])
def site(request, tmp_path_factory):
    """Gives a folder outside the checkout, with the package installed in it."""
    if request.param == "wheel":
        source = next(Path(sennet.__file__).parents[2].glob("wheel/*.whl"))
    else:
        source = repository_of_sdist(tmp_path_factory.mktemp("git"))
    folder = tmp_path_factory.mktemp("site")
    options = "--no-index --no-build-isolation --no-cache-dir -Ccmake.build-type=Debug --target .".split()
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], cwd=folder, check=True)
    return folder


def test_package_runs_a_producer_and_a_consumer(site):
    bare = [sys.executable, "-E", "-S", "-c"]
    with subprocess.Popen([*bare, PRODUCER], cwd=site) as producer:
        assert subprocess.check_output([*bare, CONSUMER], cwd=site) == b"[('float32', [1.0, 2.0])]\n"
    assert producer.returncode == 0


def test_package_has_one_library_and_what_builds_against_it(site):
    assert [path.name for path in site.rglob("*.so*") if path.parent != site / "sennet"] == ["libsennet.so.0"]
    assert set(os.listdir(site / "sennet/include/sennet")) == set(os.listdir(SOURCE / "include/sennet"))
    for name in ("py.typed", "_core.pyi", "kernels.ptx", "lib/cmake/sennet/sennet-add-kernels.cmake"):
        assert (site / "sennet" / name).is_file()


def test_every_part_has_the_version_of_the_header(site):
    version, installed = sennet.__version__, os.environ | {"PYTHONPATH": str(site)}
    assert subprocess.check_output([site / "bin/sennet", "--version"], env=installed) == f"sennet {version}\n".encode()
    assert f"\nVersion: {version}\n" in (site / "sennet/lib/pkgconfig/sennet.pc").read_text()
    assert (site / f"sennet-{version}.dist-info/licenses/LICENSE").is_file()


def test_readme_runs_in_c(site, tmp_path):
    if not shutil.which("pkg-config"):
        pytest.skip("there is no pkg-config")
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", site / "sennet/lib/pkgconfig/sennet.pc"])
    program = tmp_path / "readme"
    command = [os.environ.get("CC", "cc"), "-I", built(""), SOURCE / "tests/install/readme.c", *flags.split()]
    subprocess.run([*command, "-o", program], check=True)
    header = b'{"shared.weight": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}}'
    (tmp_path / "t5-small").mkdir()
    (tmp_path / "t5-small/model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"data")
    with subprocess.Popen([site / "sennet/bin/sennet", "store", "serve"]) as server:
        try:
            output = subprocess.check_output([program, SOURCE / "tests/kernels.ptx"], cwd=tmp_path, timeout=PATIENCE)
        finally:
            server.kill()
    assert b"has ended" in output and output.endswith(b"\n0 wrong\ndata\n")


def test_readme_runs_in_pytorch(site):
    if not importlib.util.find_spec("torch"):
        pytest.skip("there is no PyTorch")
    code = built("manual/README.5.python").read_bytes()
    output = subprocess.check_output([sys.executable, "-c", WORKER], input=code, cwd=site)
    assert output == b"[[1.0, 1.0]] sennet/__init__.py\n"
