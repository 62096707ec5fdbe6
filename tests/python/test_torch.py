"""PyTorch, on the GPU or with the software device on the CPU."""

import asyncio
import copy
import ctypes
import io
import os
import pickle
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, built, channel, eventually, on_gpu, pattern

import sennet

torch = pytest.importorskip("torch")
DEVICE = "cuda" if on_gpu() else "cpu"


def tensor(seed, *shape):
    return torch.from_numpy(pattern(seed, *shape)).to(DEVICE)


@pytest.mark.parametrize("where", sorted({DEVICE, "cpu"}))
def test_each_layout_and_type_arrives(where):
    base = tensor(1, 4, 6, 5, 3).to(where) % 7
    kinds = "bool uint8 int16 int64 float16 bfloat16 float64 complex64 float8_e4m3fn float8_e5m2".split()
    with channel(1 << 16) as (producer, consumer):
        for x in (base.to(getattr(torch, kind)) for kind in kinds):
            for sent in (x, x.permute(3, 0, 2, 1), x[1:, ::2, 1], x[0, 0].expand(2, 5, 3), x[1, 2, 3, 1], x[:0]):
                producer.send(sent)
                got = torch.from_dlpack(consumer.receive(PATIENCE))
                assert (got.dtype, got.shape, got.device.type) == (sent.dtype, sent.shape, DEVICE)
                assert torch.equal(got.cpu().to(torch.complex128), sent.cpu().to(torch.complex128))
        for sent in (torch.nn.Parameter(base.float()), (base * 1j).conj(), (base * 1j).conj().imag):
            producer.send(sent)
            assert torch.equal(torch.from_dlpack(consumer.receive(PATIENCE)).cpu(), sent.cpu())
        with pytest.raises(TypeError, match="dense"):
            producer.send(base.to_sparse())


def test_tensor_keeps_its_slot_and_outlives_the_channel():
    with channel(4, torch.int32, slots=1) as (producer, consumer):
        producer.send(tensor(1, 4))
        with consumer.receive(PATIENCE) as frame:
            tail, own = torch.from_dlpack(frame)[2:], torch.from_dlpack(frame, copy=True)
        own += 1
        with pytest.raises(TimeoutError):
            producer.send(tensor(2, 4), timeout=0.05)
        del tail
        producer.send(tensor(2, 4), timeout=PATIENCE)
        kept = torch.from_dlpack(consumer.receive(PATIENCE))
    assert torch.equal(kept, tensor(2, 4)) and torch.equal(own, tensor(1, 4) + 1)


def test_loan_is_not_published_under_a_live_tensor():
    with channel(4, "int32") as (producer, consumer):
        with producer.loan() as loan:
            view = torch.from_dlpack(loan).fill_(5)[1:]
            with pytest.raises(BufferError, match="still alive"):
                loan.publish()
            del view
        assert consumer.receive(PATIENCE).torch().tolist() == [5] * 4


WRITES = [
    "x.add_(1)",
    "x += 1",
    "x[0] = 0",
    "x.view(-1)[2:].zero_()",
    "x.T.contiguous().T.add_(1); x.unbind()[1].mul_(2)",
    "x.detach().data.copy_(x + 1)",
    "torch.add(x, 1, out=x)",
    "torch.relu_(x)",
    "torch.nn.ReLU(inplace=True)(x)",
    "torch.nn.init.uniform_(x)",
    "torch._foreach_add_([x], 1)",
    "torch.ops.aten.add_.Tensor(x, x)",
    "with torch.inference_mode(): x.to(x.device).float().div_(255)",
]


def test_tensor_of_a_received_frame_refuses_writes():
    sent = tensor(1, 2, 3).float()
    with channel(like=sent) as (producer, consumer):
        producer.send(sent)
        x = consumer.receive(PATIENCE).torch()
    for write in WRITES:
        with pytest.raises(sennet.Denied, match="clone"):
            exec(write, {"x": x, "torch": torch})
    saved = io.BytesIO()
    torch.save(x, saved)
    for same in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), torch.load(io.BytesIO(saved.getvalue()))):
        assert torch.equal(same.add_(1), sent + 1)
    assert [float(one) for one in copy.deepcopy(list(x.flatten()))] == sent.flatten().tolist()
    assert f"{x[0, 0]:.1f}" == "1009.0" and (on_gpu() or not x.__array__().flags.writeable)
    layer = torch.nn.Linear(3, 1, device=DEVICE)
    layer(x).relu_().sum().backward()
    assert type(x.clone().add_(1)) is type(x * 2) is torch.Tensor and layer.weight.grad is not None
    assert torch.equal(torch.zeros_like(sent).add_(x), sent) and x[1].unsqueeze_(0).shape == (1, 3)


def work(pipe, number):
    with sennet.Producer(f"worker-{number}", like={"x": tensor(0, 16, 8), "y": tensor(0, 16)}) as producer:
        producer.await_consumers(1, PATIENCE)
        for i in range(40):
            producer.send({"x": tensor(number * 100 + i, 8, 16).T, "y": tensor(i, 16)})


def test_workers_feed_one_trainer(spawn):
    count, model = 8 if on_gpu() else 2, torch.nn.Linear(8, 1, device=DEVICE)
    optimizer, right = torch.optim.SGD(model.parameters(), 0.01), []

    async def train_on(number):
        with await asyncio.to_thread(sennet.Consumer, f"worker-{number}", timeout=PATIENCE) as consumer:
            async for frame in consumer:
                x, y = frame["x"].torch(), frame["y"].torch()
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(x / 65536).squeeze(), y / 65536).backward()
                optimizer.step()
                right.append((x == tensor(number * 100 + frame.sequence - 1, 8, 16).T).all())

    async def train():
        await asyncio.gather(*map(train_on, range(count)))

    for number in range(count):
        spawn(work, number)
    asyncio.run(train())
    assert len(right) == 40 * count and all(right)


def footprint():
    ctypes.CDLL(None).malloc_trim(0)  # The holes that tensors leave in the heap come and go by megabytes.
    with open("/proc/self/statm") as numbers:
        resident = int(numbers.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    reserved = torch.cuda.memory_reserved() if on_gpu() else 0
    return resident, len(os.listdir("/proc/self/fd")), reserved - sennet.Device().memory()[0]


def is_flat(before):
    """The margins are far below what even one leaked page or descriptor in each round would come to."""
    return all(now - then < most for now, then, most in zip(footprint(), before, (3 << 20, 20, 64 << 20), strict=True))


def load_weights(pipe):
    for step in range(1000):
        with sennet.Parcel.receive(pipe, PATIENCE) as parcel:
            weights = {name: torch.from_dlpack(buffer) for name, buffer in parcel.items()}
        assert len(weights) == 6 and all((weight == step).all() for weight in weights.values())
        del weights
        if step == 100:
            before = footprint()
        pipe.send(step)
    eventually(lambda: is_flat(before))
    pipe.send("flat")


def test_thousand_updates_of_weights_leave_memory_flat(spawn):
    pipe = spawn(load_weights)
    for step in range(1000):
        weights = {f"layer{i}": torch.full((64 << i, 128), step, dtype=torch.float32, device=DEVICE) for i in range(6)}
        sennet.Parcel(weights, copy=not on_gpu()).send(pipe)
        assert pipe.recv() == step
        if step == 100:
            before = footprint()
    assert pipe.recv() == "flat"
    eventually(lambda: is_flat(before))


def run_from_manual(name, **names):
    exec(built(name).read_text(), names)
    return names


def follow_the_manual(pipe):
    run_from_manual(
        "manual/python.1.python", images=[torch.full((1080, 1920, 3), i, dtype=torch.uint8) for i in (3, 5)]
    )
    model = torch.nn.Linear(3, 2, device=DEVICE)
    torch.nn.init.ones_(model.weight)
    with warnings.catch_warnings():
        warnings.simplefilter("error" if on_gpu() else "ignore")
        run_from_manual("manual/python.4.python", sennet=sennet, pipe=pipe, model=model)
    pipe.recv()


def test_code_in_the_manual_runs(spawn, capsys):
    pipe = spawn(follow_the_manual)
    run_from_manual("manual/python.2.python")
    assert re.findall(r"(\d) tensor\((\d)", capsys.readouterr().out) == [("1", "3"), ("2", "5")]
    weights = run_from_manual("manual/python.5.python", sennet=sennet, pipe=pipe)["weights"]
    assert weights["weight"].tolist() == [[1] * 3] * 2
    pipe.send(None)
    with channel(4, "int32") as (producer, consumer):
        run_from_manual("manual/python.3.python", torch=torch, producer=producer, a=tensor(1, 4), b=tensor(2, 4))
        assert torch.equal(consumer.receive(PATIENCE).torch(), tensor(1, 4) + tensor(2, 4))


def test_checkpoints_and_the_store_in_the_manual_run(store, tmp_path, monkeypatch):
    loading, storing, attaching = (
        built(name).read_text()
        for name in ("manual/python.6.python", "manual/python.7.python", "manual/python.8.python")
    )
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")
    sennet.save({"a": tensor(1, 4)}, "model/model.safetensors")
    names = {"sennet": sennet}
    exec(loading + storing, names)
    assert torch.equal(names["weights"]["a"], sennet.load("copy.safetensors")["a"].torch())
    with ThreadPoolExecutor() as pool:
        follower = pool.submit(exec, attaching, names)
        eventually(lambda: "attachment" in names)
        store.put("model", {"a": tensor(2, 4)})
        follower.result(PATIENCE)
    assert torch.equal(names["weights"]["a"], tensor(2, 4))


def test_stored_model_comes_out_as_guarded_tensors(store):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    model[1].weight = model[0].weight
    state = model.to(DEVICE, torch.bfloat16).state_dict() | {"none": torch.zeros(0, 2, device=DEVICE)}
    store.put("model", state | {"note": b"hi"})
    with store.get("model") as parcel:
        tensors, plain = sennet.torch.tensors(parcel), sennet.torch.tensors(parcel, guard=False)
        assert torch.equal(torch.from_dlpack(parcel["0.bias"]), parcel["0.bias"].torch())
    assert tensors.pop("note") == b"hi" and list(tensors) == list(state) and type(plain["0.bias"]) is torch.Tensor
    assert all(torch.equal(tensors[name], state[name]) and tensors[name].dtype == state[name].dtype for name in state)
    assert tensors["0.weight"].data_ptr() == tensors["1.weight"].data_ptr() == plain["0.weight"].data_ptr()
    with pytest.raises(sennet.Denied):
        tensors["0.bias"].zero_()
    store.remove("model")
    assert [entry.state for entry in store.entries()] == ["old"]
    del tensors, plain
    eventually(lambda: store.entries() == [])


def test_attached_tensors_follow_updates(store):
    store.put("model", {"a": torch.zeros(4, device=DEVICE)})
    attachment = store.attach("model")
    tensor = sennet.torch.tensors(attachment)["a"]
    for step in range(1, 4):
        store.put("model", {"a": torch.full((4,), float(step), device=DEVICE)})
        attachment.update()
        assert tensor.tolist() == [step] * 4


def test_tensors_of_the_cpu_and_the_gpu_are_saved(tmp_path):
    state = {"cpu": torch.arange(6.0).view(2, 3).T.bfloat16(), "here": torch.arange(6, device=DEVICE)[1::2]}
    sennet.save(state, tmp_path / "model.safetensors")
    loaded = sennet.torch.tensors(sennet.load(tmp_path))
    assert all(torch.equal(loaded[name], state[name].to(DEVICE)) for name in state)
