import os
import tempfile

import pytest
from pipelines import BUILT, Pipeline

os.environ.setdefault("SENNET_DRIVER", "auto")
os.environ["OMP_NUM_THREADS"] = "1"  # Several processes share few cores.
os.environ["GST_PLUGIN_PATH_1_0"] = str(BUILT / "gstreamer-1.0")
os.environ["GST_REGISTRY_1_0"] = str(BUILT / "tests/gstreamer-registry.bin")
os.environ["PATH"] += os.pathsep + os.environ.get("GSTREAMER_TOOLS", "/usr/bin")


@pytest.fixture(autouse=True)
def names(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="sennet-") as folder:
        monkeypatch.setenv("SENNET_DIR", folder)
        yield folder


@pytest.fixture
def play(tmp_path):
    """Starts a pipeline in a new process. Unless the test kills it, it must stop at the end, and leak nothing."""
    pipelines = []

    def start(description, *commands):
        pipelines.append(Pipeline(description, tmp_path / f"pipeline-{len(pipelines)}.log"))
        for command in commands or ["play"]:
            pipelines[-1].do(command)
        return pipelines[-1]

    yield start
    try:
        for pipeline in pipelines:
            pipeline.process.stdin.close()
        for pipeline in pipelines:
            pipeline.stop()
    finally:
        for pipeline in pipelines:
            pipeline.kill()
