"""A trainer pushes new weights to workers, which go on answering requests and never mix two versions.

The trainer does not know of the workers, or wait for them. Each worker takes the newest version between two requests.
Without a GPU, run this with SENNET_DRIVER=soft.
"""

import multiprocessing
import os
import tempfile
import time

import torch

import sennet

STEPS, STEPS_PER_PUSH = 200, 20


class Policy(torch.nn.Module):
    step: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
        self.register_buffer("step", torch.tensor(0))  # A buffer moves with the weights, so it can label them.

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.layers(x)
        return y


def loss_of(model: Policy) -> torch.Tensor:
    """The model is to learn the sum of its inputs."""
    x = torch.randn(256, 8, device=model.step.device)
    return (model(x) - x.sum(1, keepdim=True)).square().mean()


def work() -> None:
    with torch.device("meta"):
        model = Policy()
    attachment = sennet.Store(timeout=60).attach("policy", model, timeout=60)
    while True:
        has_moved = attachment.try_update()  # With no new version, this takes a microsecond.
        with torch.inference_mode():
            loss, step = float(loss_of(model)), int(model.step)
        if has_moved or step == STEPS:
            print(f"worker {os.getpid()} has the weights of step {step}, with a loss of {loss:.3f}", flush=True)
        if step == STEPS:
            assert loss < 0.5
            return
        time.sleep(0.01)  # until the next request


def train(store: sennet.Store) -> None:
    model = Policy().to("cuda" if sennet.driver() == "cuda" else "cpu")
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    store.put("policy", model)
    while model.step < STEPS:
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
        model.step += 1
        if model.step % STEPS_PER_PUSH == 0:
            store.put("policy", model)  # This takes a snapshot, so training can go on at once.


def main() -> None:
    # A fork is safe before CUDA has started, and it saves each worker the import of PyTorch.
    workers = [multiprocessing.get_context("fork").Process(target=work, daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    with sennet.StoreServer(), sennet.Store() as store:  # In production, the server is `sennet store serve`.
        train(store)
        for worker in workers:
            worker.join()
    assert all(worker.exitcode == 0 for worker in workers)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SENNET_DIR"] = folder
        main()
