"""Trains a small CNN on scikit-learn's digits with libops, beside the same run in plain PyTorch.

Under torchrun, each process takes a share of every batch.
"""

import argparse
import copy
import os
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import Tensor, distributed, nn

import libops.torch

BATCH = 64
HELD_OUT = 360
BRIGHTEST = 16
LEARNING_RATE = 0.05


def digits(device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """The images and labels to train on, and those that are held out."""
    data = load_digits()
    order = torch.randperm(len(data.target))
    images = torch.tensor(data.images / BRIGHTEST, dtype=torch.float32)[order, None].to(device)
    labels = torch.tensor(data.target)[order].to(device)
    return [images[HELD_OUT:], labels[HELD_OUT:]], [images[:HELD_OUT], labels[:HELD_OUT]]


def network() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(
        block(1, 16),
        block(16, 32),
        nn.MaxPool2d(2),
        block(32, 32),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 2 * 2, 10),
        nn.LogSoftmax(1),
    )


class Run:
    def __init__(self, model: nn.Module, epochs: int) -> None:
        self.model = self.shared = model
        if distributed.is_initialized():
            self.shared = nn.parallel.DistributedDataParallel(model)
        self.optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=0.9)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, epochs)

    def epoch(self, images: Tensor, labels: Tensor, batches: Tensor) -> float:
        """Returns the mean loss."""
        self.shared.train()
        total = images.new_zeros(())
        for batch in batches:
            loss = nn.functional.nll_loss(self.shared(images[batch]), labels[batch])
            self.optimizer.zero_grad()
            torch.autograd.backward(loss)
            self.optimizer.step()
            total += loss.detach()
        self.schedule.step()
        # Batchnorm's running statistics come from each process's own images.
        for tensor in (total, *self.model.buffers()):
            if distributed.is_initialized() and tensor.is_floating_point():
                distributed.all_reduce(tensor.div_(distributed.get_world_size()))
        return float(total) / len(batches)

    @torch.no_grad()
    def accuracy(self, images: Tensor, labels: Tensor) -> float:
        return float((self.model.eval()(images).argmax(1) == labels).float().mean())


def train(device: torch.device, epochs: int, rank: int, processes: int) -> nn.Module:
    torch.manual_seed(0)  # so that all processes split and shuffle alike
    (images, labels), held_out = digits(device)
    plain = network().to(device)
    ours = libops.torch.convert(copy.deepcopy(plain))
    runs = {"libops": Run(ours, epochs), "pytorch": Run(plain, epochs)}

    def report(title: str, figures: list[float]) -> None:
        if rank == 0:
            print(
                f"{title:<18}",
                *(f"{n} {x:.4f}" for n, x in zip(runs, figures, strict=True)),
                sep="  ",
            )

    for epoch in range(epochs):
        order = torch.randperm(len(labels))[: len(labels) // BATCH * BATCH]
        batches = order.view(-1, BATCH)[:, rank::processes].to(device)
        report(
            f"epoch {epoch + 1} loss", [run.epoch(images, labels, batches) for run in runs.values()]
        )
    report("held-out accuracy", [run.accuracy(*held_out) for run in runs.values()])
    return ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--save", type=Path, help="a folder for each process's weights")
    options = parser.parse_args()

    device = torch.device(options.device)
    if options.device == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False  # libops keeps f32, so PyTorch should too
    rank, processes = 0, 1
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("nccl" if options.device == "cuda" else "gloo")
        rank, processes = distributed.get_rank(), distributed.get_world_size()

    model = train(device, options.epochs, rank, processes)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), options.save / f"rank{rank}.pt")
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
