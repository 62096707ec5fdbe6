"""Serves one model from several workers, which share one copy of its weights.

Every worker runs the same code. The first to arrive reads the checkpoint, and the others wait for it. A worker that
replaces a dead one reads nothing. Without a GPU, run this with SENNET_DRIVER=soft.
"""

import multiprocessing
import os
import tempfile
from multiprocessing.connection import Connection

import torch

import sennet


def build() -> torch.nn.Module:
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    return torch.nn.Sequential(torch.nn.Linear(1, 256), layer, torch.nn.Linear(256, 1000))


def serve(client: Connection, checkpoint: str) -> None:
    def load() -> torch.nn.Module:
        print(f"worker {os.getpid()} reads the checkpoint", flush=True)
        loaded = build()
        loaded.load_state_dict(torch.load(checkpoint))
        return loaded

    with torch.device("meta"):  # This takes no memory, and no time for random weights.
        model = build()
    sennet.Store(timeout=60).attach("model", model, make=load)
    device = next(model.parameters()).device
    while series := client.recv():
        with torch.inference_mode():
            scores = model(torch.tensor(series, device=device).view(1, -1, 1))
        client.send(scores[0, -1].topk(3).indices.tolist())


def main(checkpoint: str) -> None:
    # A fork is safe, since this process never starts CUDA, and it saves each worker the import of PyTorch.
    context = multiprocessing.get_context("fork")

    def start_worker() -> tuple[multiprocessing.process.BaseProcess, Connection]:
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, checkpoint), daemon=True)
        process.start()
        theirs.close()
        return process, ours

    def ask(worker: Connection) -> list[int]:
        worker.send([0.4, 0.8, 1.5, 1.6, 2.3])
        return list(worker.recv())

    def run_server() -> None:  # In production, this is `sennet store serve`.
        sennet.StoreServer().wait()

    torch.set_num_threads(1)  # A pool of threads would not survive the fork.
    torch.save(build().state_dict(), checkpoint)
    context.Process(target=run_server, daemon=True).start()
    workers = [start_worker() for _ in range(3)]
    answers = [ask(connection) for _, connection in workers]

    for process, _ in workers:
        process.kill()
    print("all workers are killed, and a new one starts", flush=True)
    _, replacement = start_worker()
    answers.append(ask(replacement))

    assert all(answer == answers[0] for answer in answers)
    print(f"{len(answers)} workers answered {answers[0]}")
    with sennet.Store() as store:
        print(f"the store has {store.stats().device_bytes >> 20} MiB for all of them")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SENNET_DIR"] = folder
        main(f"{folder}/model.pt")
