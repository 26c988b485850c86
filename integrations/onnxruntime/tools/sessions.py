"""Sessions of ONNX Runtime with and without the provider, and inputs for export.py's models."""
# mypy: disable-error-code="import-not-found"

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

PROVIDER = "LibopsExecutionProvider"

Feed = dict[str, NDArray[Any]]


def register(library: Path) -> None:
    ort.register_execution_provider_library(PROVIDER, str(library.resolve()))


def session_options(
    libops: bool, threads: int, fallback: bool = False, **provider_options: str
) -> ort.SessionOptions:
    """Without `fallback`, a session fails unless the provider takes the whole model."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    if libops:
        devices = [device for device in ort.get_ep_devices() if device.ep_name == PROVIDER]
        options.add_provider_for_devices(devices, {"threads": str(threads), **provider_options})
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not fallback)))
    return options


def open_session(model: Path | bytes, options: ort.SessionOptions) -> ort.InferenceSession:
    # After any failure, the Python package would silently try again without the provider.
    return ort.InferenceSession(model, options, enable_fallback=False)


def random_feed(session: ort.InferenceSession, batch: int, tokens: int) -> Feed:
    generator = np.random.default_rng(0)
    feed: Feed = {}
    for given in session.get_inputs():
        shape = [
            size if isinstance(size, int) else tokens if axis else batch
            for axis, size in enumerate(given.shape)
        ]
        if given.type == "tensor(float)":
            feed[given.name] = generator.standard_normal(shape, np.float32)
        elif given.name == "input_ids":
            feed[given.name] = generator.integers(1000, 20000, shape)
        else:
            feed[given.name] = np.full(shape, given.name == "attention_mask", np.int64)
    return feed
