"""Runs the examples that are in Python. Each checks its own result too."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="there is no PyTorch")


def output_of(example):
    script = Path(__file__).parents[2] / "examples" / example
    return subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True, check=True, timeout=200).stdout


def test_workers_serve_a_model_that_was_read_once():
    output = output_of("serve_model.py")
    assert output.count("reads the checkpoint") == 1 and "4 workers answered" in output


def test_workers_reach_the_trainers_last_weights():
    assert output_of("push_weights.py").count("the weights of step 200,") == 2
