"""Runs the Python code on the manual's page about the store."""

import os
import signal

import pytest
from support import built

import sennet

torch = pytest.importorskip("torch")


def test_workers_share_what_the_first_has_loaded(tmp_path, monkeypatch):
    code = built("manual/store.3.python").read_text()
    monkeypatch.chdir(tmp_path)
    os.mkdir("t5-small")
    sennet.save({"shared.weight": torch.arange(6.0)}, "t5-small/model.safetensors")
    first, second = {}, {}
    try:
        exec(code, first)
        exec(code, second)
        assert first["parcel"].version == second["parcel"].version
        assert second["weights"]["shared.weight"].tolist() == [0, 1, 2, 3, 4, 5]
    finally:
        if "store" in first:
            os.kill(first["store"].stats().process, signal.SIGTERM)
