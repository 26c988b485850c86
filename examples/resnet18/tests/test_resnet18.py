"""The example on the real weights, beside PyTorch."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import skimage
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

PROGRAM = Path(os.environ["OPS_BUILD_DIR"]) / "bin/resnet18"
MODEL = "resnet18.a1_in1k"


@pytest.fixture(scope="module")
def weights():
    return Path(hf_hub_download(f"timm/{MODEL}", "model.safetensors"))


@pytest.fixture
def cat(tmp_path):
    Image.fromarray(skimage.data.chelsea()).save(tmp_path / "cat.jpg", quality=95, subsampling=0)
    return tmp_path / "cat.jpg"


def classify(*arguments):
    return subprocess.run([PROGRAM, "cpu", *arguments], capture_output=True, text=True)


def test_the_top_five_are_pytorchs(weights, cat):
    pixels = torch.tensor(np.asarray(Image.open(cat))[:, 75:375] / 255).permute(2, 0, 1)[None]
    scaled = torch.nn.functional.interpolate(pixels, 224, mode="bilinear")
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    model = timm.create_model(MODEL, pretrained=True).double().eval()
    expected = model((scaled - mean) / deviation)[0].softmax(0).topk(5)

    printed = re.findall(r"([\d.]+)%  class (\d+)", classify(weights, cat).stdout)
    assert [int(number) for _, number in printed] == expected.indices.tolist()
    # Two JPEG decoders differ by a level here and there.
    shares = [float(percent) / 100 for percent, _ in printed]
    assert shares == pytest.approx(expected.values.tolist(), abs=0.005)


def test_bad_files_are_named(weights, cat, tmp_path):
    cut = tmp_path / "cut.safetensors"
    cut.write_bytes(weights.read_bytes()[: 1 << 20])
    for arguments, message in (
        ((cut, cat), "cut.safetensors is cut short"),
        ((cat, cat), "cat.jpg is not a safetensors file"),
        ((weights, cut), "cut.safetensors: "),
    ):
        result = classify(*arguments)
        assert result.returncode == 1 and message in result.stderr
