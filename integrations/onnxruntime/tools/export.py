"""Writes well-known networks as ONNX files, for the provider's tests and its benchmark.

    python export.py FOLDER [NAME...]

The first five have their published weights, from the Hugging Face hub. The others have random
weights, and serve for timing.
"""
# mypy: disable-error-code="import-not-found, misc"

import argparse
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

OPSET = 17


def save(model: nn.Module, shape: tuple[int, ...], path: Path) -> None:
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            (torch.zeros(shape),),
            path,
            input_names=["input"],
            dynamic_axes={"input": {0: "batch"}},
            opset_version=OPSET,
            dynamo=False,
        )


def save_timm(name: str, path: Path) -> None:
    import timm

    save(timm.create_model(name, pretrained=True), (1, 3, 224, 224), path)


def save_vit(path: Path) -> None:
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    save(model, (1, 3, 224, 224), path)


def save_whisper_encoder(path: Path) -> None:
    from transformers import WhisperModel

    save(WhisperModel.from_pretrained("openai/whisper-tiny").encoder, (1, 80, 3000), path)


def save_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def save_random(model: nn.Module, side: int, path: Path) -> None:
    """Fits the batchnorms to one random batch first, or the activations would fade to denormals."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 128, 128))
    save(model, (1, 3, side, side), path)


def save_torchvision(name: str, path: Path) -> None:
    import torchvision

    save_random(torchvision.models.get_model(name), 224, path)


def layer(inputs: int, outputs: int, act: nn.Module, kernel: int = 3, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), act)


class UNet(nn.Module):
    """One level of a U-Net, which holds the levels below it."""

    def __init__(self, inputs: int, width: int, levels: int) -> None:
        super().__init__()
        relu = nn.ReLU()
        self.down = nn.Sequential(layer(inputs, width, relu), layer(width, width, relu))
        self.below = None
        if levels > 1:
            rise = nn.ConvTranspose2d(2 * width, width, 2, 2)
            self.below = nn.Sequential(nn.MaxPool2d(2), UNet(width, 2 * width, levels - 1), rise)
            self.up = nn.Sequential(layer(2 * width, width, relu), layer(width, width, relu))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.down(x)
        if self.below:
            y = self.up(torch.cat([y, self.below(y)], 1))
        return y


def silu_layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return layer(inputs, outputs, nn.SiLU(), kernel, stride)


class SplitStage(nn.Module):
    """Half of the channels go through residual blocks, and the results of all are joined."""

    def __init__(self, inputs: int, outputs: int, blocks: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = silu_layer(inputs, outputs, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(silu_layer(half, half), silu_layer(half, half)) for _ in range(blocks)
        )
        self.leave = silu_layer((2 + blocks) * half, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        y: Tensor = self.leave(torch.cat(parts, 1))
        return y


class Yolo(nn.Module):
    """A detector with the stages, the feature pyramid and about the widths of YOLOv8n."""

    def __init__(self) -> None:
        super().__init__()

        def halve(inputs: int, blocks: int) -> nn.Module:
            wider = 2 * inputs
            return nn.Sequential(silu_layer(inputs, wider, 3, 2), SplitStage(wider, wider, blocks))

        self.fine = nn.Sequential(silu_layer(3, 16, 3, 2), halve(16, 1), halve(32, 2))
        self.middle = halve(64, 2)
        self.coarse = nn.Sequential(halve(128, 1), silu_layer(256, 128, 1))
        self.join = silu_layer(512, 256, 1)
        self.rise = nn.ModuleList([SplitStage(384, 128), SplitStage(192, 64)])
        self.shrink = nn.ModuleList([silu_layer(64, 64, 3, 2), silu_layer(128, 128, 3, 2)])
        self.fall = nn.ModuleList([SplitStage(192, 128), SplitStage(384, 256)])
        self.heads = nn.ModuleList(
            nn.Sequential(silu_layer(width, 80), silu_layer(80, 80), nn.Conv2d(80, 144, 1))
            for width in (64, 128, 256)
        )

    def forward(self, x: Tensor) -> Tensor:
        def doubled(t: Tensor) -> Tensor:
            return torch.nn.functional.interpolate(t, scale_factor=2.0)

        fine = self.fine(x)
        middle = self.middle(fine)
        pooled = [self.coarse(middle)]
        for _ in range(3):
            pooled.append(torch.nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = self.join(torch.cat(pooled, 1))
        middle = self.rise[0](torch.cat([doubled(coarse), middle], 1))
        fine = self.rise[1](torch.cat([doubled(middle), fine], 1))
        middle = self.fall[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.fall[1](torch.cat([self.shrink[1](middle), coarse], 1))
        maps = zip(self.heads, (fine, middle, coarse), strict=True)
        outputs = torch.cat([head(t).flatten(2) for head, t in maps], 2)
        boxes, classes = torch.split(outputs, [64, 80], 1)
        distances = (
            torch.unflatten(boxes, 1, (4, 16)).softmax(2) * torch.arange(16.0)[:, None]
        ).sum(2)
        return torch.cat([distances, classes.sigmoid()], 1)


MODELS: dict[str, Callable[[Path], None]] = {
    "resnet18": lambda path: save_timm("resnet18.a1_in1k", path),
    "resnet50": lambda path: save_timm("resnet50.a1_in1k", path),
    "vit-b16": save_vit,
    "minilm": save_minilm,
    "whisper-tiny-encoder": save_whisper_encoder,
    "mobilenet-v2": lambda path: save_torchvision("mobilenet_v2", path),
    "mobilenet-v3": lambda path: save_torchvision("mobilenet_v3_large", path),
    "efficientnet-b0": lambda path: save_torchvision("efficientnet_b0", path),
    "densenet121": lambda path: save_torchvision("densenet121", path),
    "convnext-tiny": lambda path: save_torchvision("convnext_tiny", path),
    "unet": lambda path: save_random(nn.Sequential(UNet(3, 32, 5), nn.Conv2d(32, 2, 1)), 256, path),
    "yolo": lambda path: save_random(Yolo(), 640, path),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes well-known networks as ONNX files.")
    parser.add_argument("folder", type=Path, help="files that are already there are kept")
    parser.add_argument("names", nargs="*", choices=list(MODELS), help="default: all")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or MODELS:
        path = arguments.folder / f"{name}.onnx"
        if not path.exists():
            torch.manual_seed(0)
            unfinished = path.with_suffix(".part")
            MODELS[name](unfinished)
            unfinished.rename(path)
        print(path, flush=True)


if __name__ == "__main__":
    main()
