"""What only a GPU can show: the order of streams between frameworks, and their own memory shared in place."""

import gc
import subprocess
import weakref

import numpy as np
import pytest
from support import PATIENCE, channel, eventually, host, need_gpu, pattern, script

import sennet

need_gpu()
SHAPE, FRAMES, SLOW = (256, 512), 12, 60_000_000  # cycles, which are about 30 ms


class Torch:
    """Each framework works on a stream of its own, and `late` gives a copy that is made only after slow work."""

    def __init__(self):
        self.torch = pytest.importorskip("torch")
        self.torch.cuda.set_stream(self.torch.cuda.Stream())

    def array(self, values):
        return self.torch.from_numpy(values).cuda()

    def take(self, frame):
        return self.torch.from_dlpack(frame)

    def late(self, x, slow):
        self.torch.cuda._sleep(SLOW if slow else 1)
        return x.clone()

    def spoil(self, x):
        x.fill_(-1)

    def values(self, x):
        return x.cpu().numpy()


class CuPy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.stream = self.cupy.cuda.Stream(non_blocking=True).use()
        code = 'extern "C" __global__ void idle(long n) { for (long t = clock64(); clock64() - t < n;) {} }'
        self.idle = self.cupy.RawKernel(code, "idle")
        self.array, self.take, self.values = self.cupy.asarray, self.cupy.from_dlpack, self.cupy.asnumpy

    def late(self, x, slow):
        self.idle((1,), (1,), (np.int64(SLOW if slow else 1),))
        return x.copy()

    def spoil(self, x):
        x.fill(-1)


class CuPyByInterface(CuPy):
    def __init__(self):
        super().__init__()
        self.take = self.cupy.asarray


class Jax:
    def __init__(self):
        jax = pytest.importorskip("jax")
        self.array, self.take, self.values = jax.numpy.asarray, jax.numpy.from_dlpack, np.asarray
        self.square = jax.numpy.zeros((4096, 4096))

        def late(x, square, rounds):
            for _ in range(rounds):
                square = square @ square
            return x + square[0, 0].astype(x.dtype) + square.max().astype(x.dtype)

        self.compiled = jax.jit(late, static_argnums=2)

    def late(self, x, slow):
        return self.compiled(x, self.square, 60 if slow else 0)

    def spoil(self, x):
        x.delete()


def produce(pipe, framework):
    ours = framework()
    sources = [ours.array(pattern(i, *SHAPE)) for i in range(FRAMES)]
    with sennet.Producer("frames", SHAPE, "int32", slots=2) as producer:
        producer.await_consumers(1, PATIENCE)
        for i, source in enumerate(sources):
            x = ours.late(source, i < FRAMES // 3)
            producer.send(x)
            ours.spoil(x)


def consume(pipe, framework):
    ours, results = framework(), []
    for frame in sennet.Consumer("frames", timeout=PATIENCE):
        with frame:
            results.append(ours.late(ours.take(frame), len(results) >= FRAMES // 3))
    pipe.send([i for i, x in enumerate(results) if (ours.values(x) == pattern(i, *SHAPE)).all()])


@pytest.mark.parametrize("pair", [(Torch, CuPy), (CuPy, Jax), (Jax, Torch), (Torch, CuPyByInterface)], ids=str)
def test_frames_are_right_behind_slow_work_on_either_side(spawn, pair):
    for framework in pair:
        pytest.importorskip(framework.__name__.lower().removesuffix("byinterface"))
    spawn(produce, pair[0])
    assert spawn(consume, pair[1]).recv() == list(range(FRAMES))


def test_buffer_orders_each_new_stream_behind_the_last():
    torch, cupy = Torch(), CuPy()
    buffer, source = sennet.Buffer(SHAPE, "int32", memory="device"), torch.array(pattern(1, *SHAPE))
    cupy.late(cupy.array(pattern(0, *SHAPE)), False)
    for step, take in enumerate((cupy.take, cupy.cupy.asarray)):
        torch.take(buffer).copy_(torch.late(source + step, True))
        assert (cupy.values(take(buffer).copy()) == pattern(1, *SHAPE) + step).all()


class OnlyInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_array_with_only_the_cuda_array_interface_is_sent_in_its_streams_order():
    cupy = CuPy()
    with channel(SHAPE, "int32") as (producer, consumer):
        for wrap in (lambda x: x, OnlyInterface):
            producer.send(wrap(cupy.late(cupy.array(pattern(1, *SHAPE)), True)[::-1, ::2].T))
            assert (host(consumer.receive(PATIENCE)) == pattern(1, *SHAPE)[::-1, ::2].T).all()


def test_stream_may_be_dropped_before_its_array_and_others_may_be_named():
    torch, cupy = Torch(), pytest.importorskip("cupy")
    with channel(SHAPE, "int32", slots=1) as (producer, consumer):
        producer.send(pattern(1, *SHAPE))
        frame = consumer.receive(PATIENCE)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            array, alive = cupy.from_dlpack(frame), weakref.ref(stream)
        x, side = torch.take(frame), sennet.Stream()
        frame.use_on(side)
        with torch.torch.cuda.stream(torch.torch.cuda.ExternalStream(side.handle)):
            result = torch.late(x, True)
        del stream
        assert alive() is not None
        del frame, array, x
        gc.collect()
        producer.send(pattern(2, *SHAPE), timeout=PATIENCE)
        side.synchronize(PATIENCE)
        assert alive() is None and (torch.values(result) == pattern(1, *SHAPE)).all()


def watch_in_place(pipe):
    parcel = pipe.recv()
    for _ in range(2):
        pipe.send({name: host(buffer) for name, buffer in parcel.items()})
        pipe.recv()


def test_each_frameworks_own_arrays_are_shared_in_place(spawn):
    frameworks = {"torch": Torch(), "cupy": CuPy(), "jax": Jax()}
    pipe = spawn(watch_in_place)
    arrays = {name: ours.late(ours.array(pattern(1, *SHAPE)), True) for name, ours in frameworks.items()}
    arrays["view"] = arrays["torch"].T[3:, ::2]
    pipe.send(sennet.Parcel(arrays, copy=False))
    got = pipe.recv()
    assert all((got[name] == pattern(1, *SHAPE)).all() for name in frameworks)
    assert (got["view"] == pattern(1, *SHAPE).T[3:, ::2]).all()
    cuda = frameworks["torch"].torch.cuda
    arrays["torch"].fill_(7), arrays["cupy"].fill(7), cuda.synchronize()
    held = cuda.memory_allocated()
    del arrays
    pipe.send(None)
    got = pipe.recv()
    assert (got["view"] == 7).all() and (got["cupy"] == 7).all() and cuda.memory_allocated() == held
    pipe.send(None)
    eventually(lambda: cuda.memory_allocated() < held)


def read_from_store(pipe):
    parcel = sennet.Store().get("model")
    readers = [framework() for framework in (Torch, CuPy, CuPyByInterface, Jax)]
    pipe.send([{name: ours.values(ours.take(buffer)) for name, buffer in parcel.items()} for ours in readers])


def test_each_frameworks_arrays_are_stored_and_saved_behind_their_work_and_read_by_each(store, spawn, tmp_path):
    frameworks = {"torch": Torch(), "cupy": CuPy(), "jax": Jax()}

    def late_arrays():
        return {name: ours.late(ours.array(pattern(1, *SHAPE)), True) for name, ours in frameworks.items()}

    store.put("model", late_arrays())
    sennet.save(late_arrays(), tmp_path / "model.safetensors")
    loaded = {name: host(buffer) for name, buffer in sennet.load(tmp_path).items()}
    for got in (loaded, *spawn(read_from_store).recv()):
        assert all((got[name] == pattern(1, *SHAPE)).all() for name in frameworks)


@pytest.mark.parametrize("framework", [Torch, CuPy])
def test_update_waits_for_the_current_stream(store, framework):
    store.put("model", {"a": pattern(1, *SHAPE)})
    attachment = store.attach("model")
    array = framework().take(attachment["a"])
    store.put("model", {"a": pattern(2, *SHAPE)})
    ours = framework()  # Its stream is new, so only the update can tell sennet of it.
    before = ours.late(array, True)
    attachment.update()
    assert (ours.values(before) == pattern(1, *SHAPE)).all() and (ours.values(array) == pattern(2, *SHAPE)).all()


def test_captured_graph_reads_each_version(store):
    torch = pytest.importorskip("torch")
    store.put("model", {"a": pattern(0, *SHAPE)})
    attachment, graph = store.attach("model"), torch.cuda.CUDAGraph()
    tensor = sennet.torch.tensors(attachment, guard=False)["a"]
    assert int((tensor + 1)[0, 0]) == 1
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = tensor + 1
    for seed, move in [(1, attachment.update), (2, attachment.wake)]:
        store.put("model", {"a": pattern(seed, *SHAPE)})
        move()
        graph.replay()
        attachment.sleep()
        assert (result.cpu().numpy() == pattern(seed, *SHAPE) + 1).all()


def test_c_producer_feeds_a_torchvision_model(tmp_path):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    torch.manual_seed(1)
    model, images = (
        torchvision.models.resnet18().cuda().eval(),
        torch.randint(256, (12, 224, 224, 3), dtype=torch.uint8),
    )

    @torch.inference_mode()
    def classify(image):
        return model(image.permute(2, 0, 1)[None] / 255)

    path = tmp_path / "images.raw"
    images.numpy().tofile(path)
    with open(path) as raw, subprocess.Popen("sennet send camera --shape 224,224,3 --dtype uint8".split(), stdin=raw):
        results = [classify(torch.from_dlpack(frame)) for frame in sennet.Consumer("camera", timeout=PATIENCE)]
    assert torch.equal(torch.cat(results), torch.cat([classify(image.cuda()) for image in images]))
    assert not torch.equal(results[0], results[1])


def test_exit_with_live_arrays_of_each_framework_is_clean():
    [pytest.importorskip(name) for name in ("torch", "cupy", "jax")]
    child = script("""
        import cupy, jax, sennet, torch
        producer, consumer = sennet.Producer("frames", 4096), sennet.Consumer("frames")
        cupy.cuda.Stream().use()
        producer.send(torch.ones(1024, device="cuda"))
        frame, loan = consumer.receive(), producer.loan()
        arrays = [take(frame) for take in (torch.from_dlpack, cupy.from_dlpack, cupy.asarray, jax.numpy.from_dlpack)]
        parcel, mine = sennet.Parcel({"a": torch.ones(4, device="cuda"), "b": cupy.ones(4)}), torch.from_dlpack(loan)
        torch.cuda._sleep(100_000_000)
        print(*(int(array.sum()) for array in arrays))
    """)
    output, errors = child.communicate(timeout=PATIENCE)
    assert (child.returncode, output) == (0, "1024 1024 1024 1024\n") and "sennet" not in errors, errors
