"""The digits example, alone and under torchrun."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "train_digits.py"
LOOPBACK = "127.0.0.1"


def train(launcher, *arguments, **environment):
    """Checks the losses and the accuracy that the example prints."""
    command = [sys.executable, *launcher, EXAMPLE, *arguments]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    rows = [line.split() for line in result.stdout.splitlines() if " libops " in line]
    *losses, accuracy = [(float(row[-3]), float(row[-1])) for row in rows]
    assert len(losses) == 6
    # Rounding moves a ReLU or a maximum now and then, and such differences grow.
    assert all(ours == pytest.approx(theirs, rel=0.05) for ours, theirs in losses)
    assert accuracy[0] > 0.97


def test_it_learns_the_digits_as_pytorch_does(device, tmp_path):
    train([], "--device", device, OPS_LOG=str(tmp_path / "calls"))
    assert "dir=bwd_weights" in (tmp_path / "calls").read_text()


def test_processes_end_with_identical_weights(device, tmp_path):
    processes = 2 if device == "cpu" else min(2, torch.cuda.device_count())  # NCCL needs a GPU each
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    torchrun += [f"--master-addr={LOOPBACK}", f"--master-port={port}", f"--local-addr={LOOPBACK}"]
    interfaces = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    train(torchrun, "--device", device, "--save", tmp_path, **interfaces)
    first, *others = (torch.load(tmp_path / f"rank{rank}.pt", "cpu") for rank in range(processes))
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
