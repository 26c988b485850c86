"""Python's view of the C structs, and what passes between arrays and the library."""

import re
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from draw import Draw

import libops
from libops import _core

HEADERS = Path(__file__).resolve().parents[3] / "include" / "ops"


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def test_every_kind_of_the_headers_has_its_struct():
    kinds = re.findall(r"OPS_KIND_(\w+) =", (HEADERS / "call.h").read_text())
    assert sorted(name for name, _, _ in _core.structs()) == sorted(map(str.lower, kinds))


@pytest.mark.parametrize(
    ("name", "size", "members"), _core.structs(), ids=lambda x: x if isinstance(x, str) else ""
)
def test_the_members_cover_every_byte_of_their_struct(name, size, members):
    """The compiler gave these offsets, and the structs have no padding, so none is missing."""
    ends = [offset + length for _, offset, length, _ in members]
    assert [offset for _, offset, _, _ in members] == [0, *ends[:-1]]
    assert ends[-1] == size
    assert members[2][0::3] == ("math", ["default", "strict", "tf32"])


def test_members_of_each_type_arrive_where_the_library_reads_them():
    call = libops.Call("conv", x=ones(1, 2, 9, 9), w=ones(4, 1, 3, 3), groups=2, stride=(2, 1))
    call.set(y=ones(*call.output_shape()), act="leaky_relu", slope=0.25, reproducible=True)
    expected = "c=2 k=4 in=9x9 stride=2x1 groups=2 act=leaky_relu slope=0.25 reproducible=1"
    assert set(expected.split()) <= set(str(call).split())
    assert str(libops.Call.from_line(str(call), Draw(0).array_for)) == str(call)
    assert libops.Call.from_line(" # nothing", Draw(0).array_for) is None


def test_packed_weights_stand_for_the_plain_ones(device):
    a, b = torch.ones(3, 40, device=device), torch.ones(40, 5, device=device)
    y = torch.empty(3, 5, device=device)
    call = libops.Call("gemm", a=a, b=b, y=y)
    call.set(packed=call.pack(), b=None)
    b.zero_()
    call.run()
    assert (y == 40).all()
    assert call.solver().startswith("gemm.")


def test_a_call_keeps_its_arrays_alive_and_then_lets_go():
    x, y = ones(3), ones(3)
    before = sys.getrefcount(x)
    call = libops.Call("act", x=x, y=y)
    assert sys.getrefcount(x) == before + 1
    del call
    assert sys.getrefcount(x) == before


def test_arrays_are_read_in_place_at_any_strides():
    whole = np.random.default_rng(0).standard_normal((512, 1024), "f4")
    whole.flags.writeable = False
    for a in whole[::-2, 1::3], whole.T, np.broadcast_to(whole[0], (300, 1024)):
        b = whole.ravel()[: a.shape[1]]
        tracemalloc.start()
        y = libops.matmul(a, b)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < a.nbytes / 10
        np.testing.assert_allclose(y, a.astype("f8") @ b, atol=1e-3)


def test_in_place_writes_only_the_view(device):
    whole = torch.full((4, 6), -1.0, device=device)
    view = whole[1:3, ::2]
    assert libops.relu(view, inplace=True) is view
    assert (view == 0).all()
    assert whole.sum() == -18


def test_an_image_keeps_its_layout(device):
    for layout in torch.contiguous_format, torch.channels_last:
        x = torch.ones(2, 3, 6, 6, device=device).to(memory_format=layout)
        y = libops.max_pool2d(libops.relu(libops.conv2d(x, x[:, :, :3, :3].contiguous())), 2)
        assert y.is_contiguous(memory_format=layout)


def test_empty_batches_give_empty_results(device):
    x = torch.ones(0, 2, 5, 5, device=device)
    assert libops.conv2d(x, x.new_ones(3, 2, 2, 2)).shape == (0, 3, 4, 4)
    assert libops.matmul(x.new_ones(2, 0), x.new_ones(0, 3)).tolist() == [[0, 0, 0]] * 2


READ_ONLY = np.broadcast_to(ones(3), 3)
INVALID, UNSUPPORTED = libops.InvalidArgumentError, libops.UnsupportedError


@pytest.mark.parametrize(
    ("kind", "words", "attempt"),
    [
        (INVALID, r"groups \(4\)", lambda: libops.conv1d(ones(1, 6, 5), ones(4, 1, 1), groups=4)),
        (INVALID, "gemm: ", lambda: libops.matmul(ones(2, 3), ones(4, 5))),
        (INVALID, "gemm: ", lambda: libops.matmul(ones(2, 3, 3), ones(5, 3, 3))),
        (UNSUPPORTED, "f64", lambda: libops.relu(ones(3, dtype="f8"))),
        (TypeError, "input is a <class 'list'>", lambda: libops.relu([1.0])),
        (TypeError, "bias is a <class 'float'>", lambda: libops.linear(ones(2), ones(2, 2), 1.0)),
        (TypeError, "type that libops lacks", lambda: libops.relu(ones(3, dtype="c8"))),
        (TypeError, "x, of type >f4", lambda: libops.relu(ones(3, dtype=">f4"))),
        (ValueError, "9 axes", lambda: libops.relu(ones(*[1] * 9))),
        (ValueError, "read-only", lambda: libops.relu(READ_ONLY, inplace=True)),
        (INVALID, "4 axes", lambda: libops.conv2d(ones(5, 5), ones(1, 1, 3, 3))),
        (INVALID, "stride is", lambda: libops.max_pool2d(ones(1, 4, 4), 2, (1, 1, 1))),
        (TypeError, "padding is 0.5", lambda: libops.avg_pool1d(ones(1, 4), 2, padding=0.5)),
        (INVALID, "'same'", lambda: libops.conv1d(ones(1, 4), ones(1, 1, 1), None, 2, "same")),
        (INVALID, "normalized_shape", lambda: libops.layer_norm(ones(2, 3), [2])),
        (INVALID, "running_mean", lambda: libops.batch_norm(ones(2, 3), None, None)),
        (INVALID, "approximate", lambda: libops.gelu(ones(2), "erf")),
        (
            UNSUPPORTED,
            "dropout_p",
            lambda: libops.scaled_dot_product_attention(*ones(3, 2, 2), None, 0.1),
        ),
        (UNSUPPORTED, "on meta", lambda: libops.relu(torch.ones(2, device="meta"))),
        (ValueError, "no operator 'cnov'", lambda: libops.Call("cnov")),
        (TypeError, "no argument 'size'", lambda: libops.Call("conv", size=8)),
        (ValueError, "act is 'rleu'.*'relu'", lambda: libops.Call("conv", act="rleu")),
        (ValueError, "at most 3", lambda: libops.Call("conv", stride=[1] * 4)),
        (ValueError, "32 bits", lambda: libops.softmax(ones(2), 2**32)),
        (TypeError, "Call.pack", lambda: libops.Call("gemm", packed=ones(2))),
    ],
)
def test_errors_name_their_cause(kind, words, attempt):
    with pytest.raises(kind, match=words):
        attempt()


def test_options_reach_the_call_and_end_with_their_block():
    members = {"x": ones(3), "y": ones(3), "act": "tanh"}
    with libops.options(math="strict"), libops.options(reproducible=True):
        assert {"math=strict", "reproducible=1"} <= set(str(libops.Call("act", **members)).split())
    assert "math" not in str(libops.Call("act", **members))


def test_other_threads_run_during_a_call():
    a, y = ones(250, 250, dtype="f8"), np.zeros((250, 250))
    call, seen = libops.Call("gemm", a=a, b=a, y=y), set()

    def work():
        with libops.options(reference=True, threads=1):
            for _ in range(20):
                y[0, 0] = y[-1, -1] = 0
                call.run()
                if True in seen:
                    break

    worker = threading.Thread(target=work)
    worker.start()
    while worker.is_alive():
        first, last = y.ravel()[[0, -1]]
        seen.add(bool(first > last))  # only halfway through a call
    assert True in seen


def test_threads_call_at_once(device):
    def is_right(size):
        a = torch.full((size, 70), float(size), device=device)
        return all((libops.matmul(a, a.T) == 70 * size**2).all() for _ in range(5))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(60, 76)))


def test_numpy_users_load_pytorch_only_on_request():
    program = "import sys, libops, numpy; libops.relu(numpy.ones(2, 'f4'))"
    program += "; assert 'torch' not in sys.modules; libops.torch.optimize"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture
def gpu(device):
    if device != "cuda":
        pytest.skip("needs OPS_TEST_DEVICE=cuda")
    return device


def test_calls_follow_pytorchs_current_stream(gpu):
    x = torch.zeros(1 << 16, device=gpu)
    libops.relu(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(3)
        assert (libops.relu(x) == 3).all()


def test_a_graph_replays_a_call_that_needs_a_workspace(gpu):
    a = torch.ones(255, 1023, dtype=torch.float16, device=gpu)  # too odd to be read in place
    libops.linear(a, a)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = libops.linear(a, a)
    a.fill_(2)
    graph.replay()
    assert (y == 4 * 1023).all()


def test_tensors_on_two_devices_are_refused(gpu):
    with pytest.raises(INVALID, match="b is on cpu and another tensor on cuda:0"):
        libops.matmul(torch.ones(2, 2, device=gpu), torch.ones(2, 2))
