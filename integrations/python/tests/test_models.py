"""optimize() and convert() keep what a model computes."""

import copy
import io
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
import torchvision
from calls import assert_near
from torch import nn

import libops.torch
from libops import _core


class Custom(nn.Module):
    """Two convolutions and a batchnorm, in the hands of any function."""

    def __init__(self, function):
        super().__init__()
        self.a, self.b = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1, bias=False)
        self.norm, self.line = nn.BatchNorm2d(4), nn.Linear(6, 6)
        self.function = function

    def forward(self, x):
        return self.function(self, x)


def prepared(model, device):
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor.uniform_(*(0.5, 1.5) if name.endswith(("var", "weight")) else (-0.5, 0.5))
    return model.to(device).eval()


@pytest.fixture
def calls(monkeypatch):
    """The case lines of the calls that libops runs."""
    lines, run = [], _core.run

    def record(context, call, *more):
        lines.append(_core.line(call))
        run(context, call, *more)

    monkeypatch.setattr(_core, "run", record)
    return lines


def assert_same(model, optimized, x, *more):
    with torch.no_grad():
        expected = copy.deepcopy(model).cpu().double()(x.cpu().double(), *more)
    assert_near(optimized(x.clone(), *more), expected, 1e-4, "")


def small_vit():
    model = torchvision.models.VisionTransformer(32, 8, 2, 2, 32, 64, num_classes=10)
    model.heads.head.reset_parameters()
    return model


def small_resnet():
    return torchvision.models.ResNet(
        torchvision.models.resnet.Bottleneck, [2, 1, 1, 1], width_per_group=8
    )


@pytest.mark.parametrize(
    ("make", "operators"),
    [
        (small_resnet, {"conv", "pool", "gemm"}),
        (lambda: torchvision.models.mobilenet_v2(width_mult=0.25), {"conv", "pool", "gemm"}),
        (torchvision.models.mobilenet_v3_small, {"conv", "pool", "gemm", "act"}),
        (small_vit, {"conv", "gemm", "layernorm", "attention"}),
    ],
)
def test_real_networks_run_fused(make, operators, device, calls, monkeypatch):
    monkeypatch.setattr(_core, "pack", pack := Mock(wraps=_core.pack))
    model = prepared(make(), device)
    optimized = libops.torch.optimize(model)
    for batch in 1, 3:
        assert_same(model, optimized, torch.randn(batch, 3, 32, 32, device=device))
    assert {line.split()[0] for line in calls} == operators
    assert pack.call_count == sum(type(m) in (nn.Conv2d, nn.Linear) for m in model.modules())
    assert type(optimized) is type(model)
    assert optimized.state_dict().keys() == model.state_dict().keys()


def changes_its_input_in_between(m, x):
    y = m.a(x)
    x.mul_(2)
    return F.relu(y) + x


def adds_to_an_alias(m, x):
    alias = x
    x += m.a(x)
    return x * alias


def uses_a_sum_twice(m, x):
    y = m.a(x)
    return m.norm(y).relu() + y


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda m, x: F.relu(m.norm(m.a(x)) + m.b(x)), 2),
        (lambda m, x: x + F.silu(m.norm(m.a(x))), 1),
        (lambda m, x: F.gelu(m.line(x), approximate="tanh") * m.b(x), 2),
        (lambda m, x: torch.sigmoid(m.a(x) * x), 2),
        (lambda m, x: F.leaky_relu(m.a(x), 0.3).tanh(), 2),
        (lambda m, x: m.norm(m.line(x)), 2),
        (lambda m, x: m.a(x).view(x.size(0), -1), 1),
        (lambda m, x: m.b(F.adaptive_avg_pool2d(x, 1)) + x, 2),  # the residual is the larger
        (lambda m, x: m.a(x) + x.size(1), 1),
        (lambda m, x: torch.add(m.a(x), x, alpha=2), 1),
        (lambda m, x: F.interpolate(m.a(x), scale_factor=2, mode="bicubic"), 1),
        (lambda m, x: m.a(x) if x.sum() < 1e9 else x, 1),
        (lambda m, x: m.a(x[0]), 1),
        (changes_its_input_in_between, 2),
        (adds_to_an_alias, 1),
        (uses_a_sum_twice, 3),
    ],
)
def test_only_what_is_safe_is_fused(function, count, device, calls):
    model = prepared(Custom(function), device)
    x = torch.randn(2, 4, 6, 6, device=device)
    optimized = libops.torch.optimize(model)
    assert_same(model, optimized, x)
    assert len(calls) == count, calls
    assert optimized(x).is_contiguous()


@pytest.mark.parametrize(
    "layer",
    [
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
        nn.Conv2d(4, 6, (2, 3), padding="same", dilation=2, groups=2),
        nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"),
    ],
)
def test_batchnorm_follows_any_convolution(layer, device):
    model = prepared(nn.Sequential(layer, nn.BatchNorm2d(6), nn.Dropout(), nn.ReLU6()), device)
    assert_same(model, libops.torch.optimize(model), torch.randn(2, 4, 7, 7, device=device))


def test_a_lone_layer_keeps_its_own_arguments(device):
    layer = prepared(nn.ConvTranspose2d(2, 3, 3, stride=2), device)
    optimized, x = libops.torch.optimize(layer), torch.randn(1, 2, 4, 4, device=device)
    assert_same(layer, optimized, x)
    assert_same(layer, optimized, x, [10, 10])


def test_optional_arguments_state_and_hooks_keep_working():
    class Counting(nn.Sequential):
        def forward(self, x):
            self.seen.append(x)
            return super().forward(x)

    class Optional(nn.Sequential):
        def forward(self, x, gain=None):
            return super().forward(x) * (1 if gain is None else gain)

    model = prepared(
        Optional(Counting(nn.Linear(3, 3)), nn.Sequential(nn.Linear(3, 3), nn.ReLU())), "cpu"
    )
    model[0].seen, outputs = [], []
    model[1][0].register_forward_hook(lambda *arguments: outputs.append(arguments[2]))
    optimized, x = libops.torch.optimize(model), torch.randn(50, 3)
    assert_same(model, optimized, x)
    assert_same(model, optimized, x, 3)
    assert len(optimized[0].seen) == 2
    assert len(outputs) == 4 and outputs[-1].min() < 0


def test_it_follows_new_weights_copies_and_gradients(device):
    first, second = (
        prepared(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.SiLU()), "cpu")
        for _ in range(2)
    )
    second[0].weight.data.neg_()
    x = torch.randn(2, 3, 5, 5)
    optimized = libops.torch.optimize(first.train())
    assert first.training and not optimized.training and type(first[0]) is nn.Conv2d
    assert_same(first.eval(), optimized, x)
    file = io.BytesIO()
    torch.save(optimized, file)
    copies = copy.deepcopy(optimized), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    optimized.load_state_dict(second.state_dict())
    assert_same(second, optimized, x)
    assert_same(second, optimized.to(device), x.to(device))
    for each in copies:
        assert_same(first, each, x)
    x.requires_grad_()
    ours, theirs = (torch.autograd.grad(m(x).sum(), x)[0] for m in (copies[0], first))
    assert_near(ours, theirs, 1e-5, "")


def every_layer():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8, momentum=None), nn.ReLU(inplace=True)),
        *(
            nn.MaxPool2d(2),
            nn.ConvTranspose2d(8, 8, 2, 2),
            nn.GroupNorm(2, 8),
            nn.SiLU(inplace=True),
        ),
        *(nn.InstanceNorm2d(8, affine=True, track_running_stats=True), nn.PReLU(8)),
        *(
            nn.Upsample(scale_factor=2.0),
            nn.AvgPool2d(3, 2),
            nn.AdaptiveAvgPool2d(3),
            nn.Flatten(2),
        ),
        nn.TransformerEncoderLayer(9, 3, 16, dropout=0.0, batch_first=True),
        *(nn.RMSNorm(9, 1e-3), nn.GELU(), nn.Linear(9, 5), nn.LogSoftmax(-1)),
    )


def test_a_converted_model_trains_as_the_original(device, calls):
    torch.manual_seed(0)
    model = every_layer().to(device)
    original = copy.deepcopy(model).cpu().double()
    assert libops.torch.convert(model) is model
    for _ in range(2):
        x = torch.randn(4, 3, 8, 8)
        model(x.to(device))[..., 0].mean().backward()
        original(x.double())[..., 0].mean().backward()
    for (name, ours), theirs in zip(model.named_parameters(), original.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad, 1e-4, name)
    for (name, ours), theirs in zip(model.named_buffers(), original.buffers(), strict=True):
        assert_near(ours, theirs, 1e-5, name)
    backward = {line.split()[0] for line in calls if "dir=bwd" in line}
    assert backward == set(
        "conv pool act softmax batchnorm groupnorm layernorm rmsnorm attention".split()
    )


@pytest.mark.parametrize("batch_first", [False, True])
def test_multihead_attention_takes_pytorchs_masks(batch_first, device, calls):
    theirs = prepared(nn.MultiheadAttention(8, 2, batch_first=batch_first), device)
    ours = libops.torch.convert(copy.deepcopy(theirs))
    q, kv = (torch.randn(3, n, 8, device=device).transpose(0, int(not batch_first)) for n in (4, 5))
    padding = torch.arange(5, device=device) > torch.arange(3, device=device)[:, None]
    hidden = (torch.rand(6, 4, 5, device=device) < 0.5) & (torch.arange(5, device=device) > 0)
    arguments = q, kv, kv, padding, False, hidden
    torch.testing.assert_close(ours(*arguments), theirs(*arguments))
    assert sum(line.startswith("attention") for line in calls) == 1


def test_autocast_narrows_the_products(device):
    model = libops.torch.convert(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).to(device))
    with torch.autocast(device, torch.bfloat16):
        y = model(torch.randn(2, 3, 5, 5, device=device))
    y.square().sum().backward()
    assert (y.dtype, model[0].weight.grad.dtype) == (torch.bfloat16, torch.float32)


def test_overwriting_a_saved_tensor_is_noticed():
    x = torch.randn(3, 3)
    y = libops.torch.matmul(x, torch.ones(3, 3, requires_grad=True))
    libops.relu(x, inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
