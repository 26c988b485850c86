"""Names what a photograph shows, with an ImageNet classifier that ONNX Runtime runs on libops.

python integrations/onnxruntime/tools/export.py models resnet18
python examples/classify.py build/lib/libops_onnxruntime.so models/resnet18.onnx cat.jpg
"""
# mypy: disable-error-code="import-not-found"

import argparse
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from PIL import Image, ImageOps
from timm.data import ImageNetInfo

PROVIDER = "LibopsExecutionProvider"
SIDE = 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def open_session(library: Path, model: Path) -> ort.InferenceSession:
    ort.register_execution_provider_library(PROVIDER, str(library.resolve()))
    devices = [device for device in ort.get_ep_devices() if device.ep_name == PROVIDER]
    options = ort.SessionOptions()
    options.add_provider_for_devices(devices, {})
    return ort.InferenceSession(model, options)


def read_photograph(path: Path) -> NDArray[np.float32]:
    upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (SIDE, SIDE))) / 255
    return np.asarray((pixels - MEAN) / DEVIATION, np.float32).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Names what a photograph shows.")
    for name in ("library", "model", "photograph"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    try:
        image = read_photograph(arguments.photograph)
    except OSError as error:
        parser.error(str(error))

    session = open_session(arguments.library, arguments.model)
    scores = session.run(None, {"input": image})[0][0]
    odds = np.exp(scores - scores.max())
    labels = ImageNetInfo()
    for index in np.argsort(-scores)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels.index_to_description(index)}")


if __name__ == "__main__":
    main()
