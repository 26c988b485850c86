"""Times torchvision's models in turns with their libops.torch.optimize() copies, as JSON lines.

A ratio is PyTorch's time over libops'. PyTorch runs channels last, on a GPU in cuDNN's benchmark
mode, and there both run as CUDA graphs. "torch_folded" is PyTorch with each batchnorm folded into
its convolution beforehand. All must agree with the model in f32.
"""

import argparse
import json
from collections.abc import Callable
from copy import deepcopy

import torch
import torchvision
from torch.fx.experimental.optimization import fuse
from turns import race

import libops.torch

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
AGREEMENT = {"f32": 1e-3, "f16": 2e-2, "bf16": 1e-1}  # the error's norm over the output's
WARM_UP_CALLS = 3


def calibrated(name: str, size: int, device: str) -> torch.nn.Module:
    """Random weights, with running statistics that keep the activations in a usual range."""
    with torch.device(device):
        model: torch.nn.Module = torchvision.models.get_model(name)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                torch.nn.init.uniform_(layer.weight, 0.1, 0.5)
                torch.nn.init.uniform_(layer.bias, 0.0, 0.5)
            elif isinstance(layer, torch.nn.Linear):  # some classifiers start at zero
                layer.reset_parameters()
        model(torch.randn(4, 3, size, size))
    return model.eval()


def prepared(model: torch.nn.Module, x: torch.Tensor) -> tuple[Callable[[], object], torch.Tensor]:
    """What to time, and its output."""
    for _ in range(WARM_UP_CALLS):
        y = model(x)
    if x.is_cpu:
        return lambda: model(x), y
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x)
    graph.replay()
    return graph.replay, y


def compare(name: str, options: argparse.Namespace) -> None:
    exact = calibrated(name, options.size, options.device)
    plain = deepcopy(exact).to(DTYPES[options.dtype], memory_format=torch.channels_last)  # type: ignore[call-overload]
    models = {"libops": libops.torch.optimize(plain), "torch": plain, "torch_folded": fuse(plain)}
    for batch in options.batch:
        images = torch.randn(batch, 3, options.size, options.size, device=options.device)
        x = images.to(DTYPES[options.dtype], memory_format=torch.channels_last)
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            expected = exact(images)
        calls, errors = {}, {}
        for contender, model in models.items():
            calls[contender], y = prepared(model, x)
            errors[contender] = float(f"{torch.dist(y.float(), expected) / expected.norm():.2g}")
        if not max(errors.values()) < AGREEMENT[options.dtype]:
            raise SystemExit(f"{name} at batch {batch}: the outputs are off by {errors}")
        case = {"model": name, "batch": batch, "dtype": options.dtype}
        times = race(calls.pop("libops"), calls, options.device, options.rounds)
        print(json.dumps(case | times | {"errors": errors}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="torchvision's names, such as resnet50")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=DTYPES, default="f32")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--size", type=int, default=224, help="the images' height and width")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    with torch.no_grad():
        for name in options.models:
            compare(name, options)


if __name__ == "__main__":
    main()
