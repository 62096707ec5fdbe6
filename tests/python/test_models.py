"""Whole models in several workers, held against an ordinary load bit for bit.

Importing the libraries is slow, so the tests share their processes. This one is the trainer.
"""

import contextlib
import functools
import importlib.util
import multiprocessing.forkserver
import tempfile

import model_workers
import pytest
from model_workers import MODELS, bits, caller, device, retrained
from support import built, eventually, need_gpu, on_gpu, server_process

import sennet

for package in ("torch", "transformers", "timm"):
    if not importlib.util.find_spec(package):
        pytest.skip(f"there is no {package}", allow_module_level=True)


class Remote:
    def __init__(self, context):
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=model_workers.work, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def order(self, *command):
        self.connection.send(command)

    def answer(self):
        return answers([self])[0]


def answers(remotes):
    """Hears every answer before it fails, so that the next test finds none left over."""
    results = [remote.connection.recv() if remote.connection.poll(200) else (False, "it hung") for remote in remotes]
    for is_ok, result in results:
        assert is_ok, result
    return [result for _, result in results]


def ask(remotes, *command):
    for remote in remotes:
        remote.order(*command)
    return answers(remotes)


class Site:
    """A server, a loader, three workers, and one more that compiles meanwhile."""

    def __init__(self, folder, hub):
        # A library may start CUDA when it is imported, so on a GPU each process imports for itself.
        context = multiprocessing.get_context("spawn" if on_gpu() else "forkserver")
        if not on_gpu():
            context.set_forkserver_preload(model_workers.IMPORTS)
            multiprocessing.forkserver.ensure_running()
            model_workers.import_all()  # while the fork server does
        self.server = contextlib.ExitStack()
        self.server.enter_context(server_process())
        self.store, self.folder, self.hub = sennet.Store(), folder, hub
        self.remotes = self.loader, self.compiler, *self.workers = [Remote(context) for _ in range(5)]
        self.path, self.versions = functools.cache(self._path), functools.cache(self._versions)
        self.loaded = functools.cache(self._loaded)
        model_workers.import_all()
        ask([self.compiler], "attach", "compiled", "experts", self.path("experts"))
        self.compiler.order("compile", "compiled", "experts", self.path("experts"))

    def _path(self, name):
        if self.hub is None or name == "experts":
            return model_workers.save_seeded(name, self.folder)
        if name == "resnet18":
            return self.hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        self.hub.hf_hub_download("distilbert/distilgpt2", "config.json")
        return self.hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors").removesuffix("model.safetensors")

    def _versions(self, name):
        """Gives an ordinary load and a retrained one, and their logits."""
        first, second = (model_workers.load(name, self.path(name)).to(device()) for _ in range(2))
        models = first, retrained(second)
        expected = [bits(caller(name, model)()) for model in models]
        assert expected[0] != expected[1]
        return models, expected

    def _loaded(self, name):
        """The workers ask for the key while the loader is making it."""
        command = "attach", name, name, self.path(name)
        assert ask([self.loader], *command, True) == ["loading"]
        for worker in self.workers:
            worker.order(*command)
        self.loader.order("go on")
        assert answers([self.loader, *self.workers]) == [True, False, False, False]

    @contextlib.contextmanager
    def without_server(self):
        self.server.close()
        try:
            yield
        finally:
            self.server.enter_context(server_process())


@pytest.fixture(scope="module", autouse=True)
def names():
    with tempfile.TemporaryDirectory(prefix="sennet-") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SENNET_DIR", folder)
        patch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")  # Its pool of processes would import PyTorch again.
        yield folder


@pytest.fixture(scope="module")
def site(names, request):
    """A machine with a GPU is often offline, so there the weights are random."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder, None if on_gpu() else request.getfixturevalue("hub"))
        with site.server:
            yield site
        for remote in site.remotes:
            remote.process.kill()


@pytest.mark.parametrize("name", MODELS)
def test_workers_give_the_logits_of_an_ordinary_load(site, name):
    site.loaded(name)
    _, (expected, _) = site.versions(name)
    assert ask([site.loader, *site.workers], "logits", name) == [expected] * 4
    (entry,) = (entry for entry in site.store.entries() if entry.key == name)
    assert sorted(entry.holders) == sorted(remote.process.pid for remote in [site.loader, *site.workers])
    weights = sum(parameter.nbytes for parameter in site.versions(name)[0][0].parameters())
    assert weights <= entry.size < weights + (3 << 20)  # Tied weights are there once.


def test_workers_outlive_the_loader_and_then_the_server(site):
    def check_all():
        for name in MODELS:
            assert ask(site.workers, "logits", name) == [site.versions(name)[1][0]] * 3, name

    for name in MODELS:
        site.loaded(name)
    site.loader.process.kill()
    site.loader.process.join()
    check_all()
    with site.without_server():
        check_all()
    for name in MODELS:  # The new server has the models from the workers, so none is loaded again.
        assert ask(site.workers, "attach", name, name, site.path(name)) == [False] * 3
    check_all()


def test_manual_attaches_a_model_from_the_hub(site, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "distilbert").mkdir()
    (tmp_path / "distilbert/distilgpt2").symlink_to(site.path("distilgpt2"))
    names = {}
    exec(built("manual/pytorch.1.python").read_text(), names)
    assert bits(caller("distilgpt2", names["model"])()) == site.versions("distilgpt2")[1][0]


def check_updates(site, workers, key, name, expected, count):
    """Pushes the two versions in turn. The memory after the last must be as after the second."""
    models, _ = site.versions(name)

    def versions_kept():
        return sum(entry.key == key for entry in site.store.entries())

    for number in range(1, count + 1):
        site.store.put(key, models[number % 2])
        assert ask(workers, "update", key) == [(expected[1 - number % 2], expected[number % 2])] * len(workers), number
        if number == 2:
            eventually(lambda: versions_kept() == 1)
            resources, free = ask(workers, "resources"), sennet.Device().memory()[0]
    eventually(lambda: versions_kept() == 1)
    for worker, (descriptors, allocated) in zip(workers, resources, strict=True):
        now = ask([worker], "resources")[0]
        assert now[0] <= descriptors + 4 and now[1] <= allocated
    eventually(lambda: sennet.Device().memory()[0] >= free - (64 << 20))  # A version takes at least 2 MiB.
    with site.without_server():
        assert ask(workers, "logits", key) == [expected[count % 2]] * len(workers)


def test_compiled_model_follows_updates(site):
    """This comes before the other tests of memory, since compiling takes some."""
    check_updates(site, [site.compiler], "compiled", "experts", site.compiler.answer(), 100)


@pytest.mark.parametrize("name", ["resnet18", "experts"])
def test_updates_give_whole_versions_with_flat_memory(site, name):
    key = f"eager {name}"
    ask(site.workers, "attach", key, name, site.path(name))
    check_updates(site, site.workers, key, name, site.versions(name)[1], 100 if on_gpu() else 4)


@pytest.mark.parametrize("name", ["resnet18", "distilgpt2", "experts"])
def test_captured_graph_follows_updates(site, name):
    need_gpu()
    key = f"captured {name}"
    ask(site.workers, "attach", key, name, site.path(name))
    ask(site.workers, "capture", key)
    check_updates(site, site.workers, key, name, site.versions(name)[1], 100)
