"""Reports how far int8 moves an ImageNet classifier's outputs from f32.

    python int8_error.py build/lib/libops_onnxruntime.so resnet18.onnx resnet18-int8.onnx

It writes the int8 model with ONNX Runtime's quantizer, with u8 activations and s8 weights scaled by
channel. The images are random crops of photographs that come with scikit-image and Matplotlib: some
of the photographs calibrate, and the others measure.
"""
# mypy: disable-error-code="import-not-found, misc"

import argparse
import logging
from pathlib import Path

import matplotlib
import numpy as np
import onnxruntime as ort
import skimage
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image
from sessions import Feed, open_session, register, session_options

SCIKIT = Path(skimage.data.data_dir)
MATPLOTLIB = Path(matplotlib.get_data_path()) / "sample_data"
CALIBRATING = [SCIKIT / name for name in ("astronaut.png", "rocket.jpg", "ihc.png", "grass.png")]
MEASURING = [
    *(SCIKIT / name for name in ("chelsea.png", "coffee.png", "motorcycle_left.png", "camera.png")),
    MATPLOTLIB / "grace_hopper.jpg",
]
SIDE = 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def crops(photographs: list[Path], count: int) -> list[Feed]:
    """`count` squares from each photograph, of half its shorter side or more."""
    generator = np.random.default_rng(0)
    feeds = []
    for image in (Image.open(path).convert("RGB") for path in photographs):
        for side in generator.uniform(0.5, 1, count) * min(image.size):
            left, top = (generator.uniform(0, size - side) for size in image.size)
            crop = image.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
            pixels = (np.asarray(crop) / 255 - MEAN) / DEVIATION
            feeds.append({"input": pixels.astype(np.float32).transpose(2, 0, 1)[None]})
    return feeds


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def scores(model: Path, feeds: list[Feed], libops: bool, fused: bool = True) -> NDArray[np.float32]:
    options = session_options(libops, threads=1)
    if not fused:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = open_session(model, options)
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def report(name: str, actual: NDArray[np.float32], exact: NDArray[np.float32]) -> None:
    error, best = actual - exact, exact.argmax(1)
    in_top_five = (np.argsort(-actual)[:, :5] == best[:, None]).any(1)
    print(
        f"| {name} | {np.sqrt(np.mean(error**2)):.3f} | {np.abs(error).max():.2f} "
        f"| {np.mean(actual.argmax(1) == best):.0%} | {in_top_five.mean():.0%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Reports how far int8 moves a classifier.")
    for name in ("library", "model", "int8_model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--crops", type=int, default=20, help="of each photograph")
    arguments = parser.parse_args()
    if arguments.crops < 1:
        parser.error(f"--crops ({arguments.crops}) must be positive")
    register(arguments.library)
    logging.disable(logging.WARNING)
    quantization.quantize_static(
        arguments.model,
        arguments.int8_model,
        Calibration(crops(CALIBRATING, arguments.crops)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )

    feeds = crops(MEASURING, arguments.crops)
    exact = scores(arguments.model, feeds, libops=True)
    print(f"{len(feeds)} images; the f32 logits have a standard deviation of {exact.std():.2f}")
    print("| int8 model on | RMS change | largest | same best class | among the best 5 |")
    print("| --- | --- | --- | --- | --- |")
    report("libops", scores(arguments.int8_model, feeds, libops=True), exact)
    report("CPU provider", scores(arguments.int8_model, feeds, libops=False), exact)
    simulated = scores(arguments.int8_model, feeds, libops=False, fused=False)
    report("CPU provider, simulated in f32", simulated, exact)


if __name__ == "__main__":
    main()
