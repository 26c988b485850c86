"""Every function against PyTorch's in float64, forward and backward, on seeded random calls."""

import inspect

import numpy as np
import pytest
import torch
from calls import DRAWS, as_tuple, assert_near, moved, torch_function, with_floats
from draw import Draw

import libops
import libops.torch

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
each_function = pytest.mark.parametrize("name", libops.functional.__all__)

CASES = 12
# For the narrow types, a few roundings of the result.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
RUNNING = ("running_mean", "running_var")


def tolerance(name, dtype):
    """Hard sigmoid's slope of 1 / 6 is an argument in C, so it travels as f32."""
    return max(TOLERANCES[dtype], 1e-7 * (name == "hardsigmoid"))


def rounded_calls(name, dtype):
    """Arguments in float64 whose values `dtype` holds, and words that identify the call."""
    for seed in range(CASES):
        arguments = with_floats(DRAWS[name](Draw(seed), name), lambda x: x.to(dtype).double())
        yield arguments, f"seed {seed}: {with_floats(arguments, lambda x: (x.shape, x.stride()))}"


def function_for(name, dtype):
    return getattr(libops.reference if dtype == torch.float64 else libops.torch, name)


@each_function
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_results_match_pytorchs(name, dtype, device):
    for arguments, words in rounded_calls(name, dtype):
        ours = moved(arguments, device, dtype)
        results = as_tuple(function_for(name, dtype)(**ours))
        expected = as_tuple(torch_function(name)(**arguments))
        assert (results[0].dtype, results[0].device.type) == (dtype, device)
        for result, value in zip(results, expected, strict=True):
            assert_near(
                result, value, tolerance(name, dtype) if value.is_floating_point() else 0, words
            )
        for key in RUNNING:
            if arguments.get(key) is not None:
                assert_near(ours[key], arguments[key], tolerance(name, dtype), words)


@each_function
def test_numpy_arrays_give_numpy_arrays(name):
    for arguments, words in rounded_calls(name, torch.float32):
        arrays = moved(arguments, "cpu", torch.float32)
        arrays = {key: x.numpy() if torch.is_tensor(x) else x for key, x in arrays.items()}
        expected = as_tuple(torch_function(name)(**arguments))[0]
        for module, dtype in (libops, torch.float32), (libops.reference, torch.float64):
            result = as_tuple(getattr(module, name)(**arrays))[0]
            assert type(result) is np.ndarray
            assert torch.from_numpy(result).dtype == dtype
            assert_near(torch.from_numpy(result), expected, tolerance(name, dtype), words)


@each_function
def test_arguments_have_pytorchs_names_order_and_defaults(name):
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    theirs, ours = torch_function(name), parameters(getattr(libops, name))
    if inspect.isbuiltin(theirs):  # only its docstring tells
        line = theirs.__doc__.partition("->")[0].partition("(")[2].partition("*")[0]
        words = [word.partition("=")[0].strip(" \n)") for word in line.split(",")]
        assert [key for key, _ in ours] == [word for word in words if word]
    else:
        assert ours == parameters(getattr(torch.nn.functional, f"_{name}", theirs))


def differentiable(arguments):
    floats = {
        key: x for key, x in arguments.items() if torch.is_tensor(x) and x.is_floating_point()
    }
    return {key: x for key, x in floats.items() if key not in RUNNING}


def gradients(function, arguments, seed, layout=torch.preserve_format):
    """Of a random weighted sum of the result, for a random choice of the inputs."""
    d = Draw(seed)
    floats = list(differentiable(arguments).values())
    inputs = [x.requires_grad_() for x in floats if d.int(0, 3)] or [floats[-1].requires_grad_()]
    y = as_tuple(function(**arguments))[0]
    dy = d.tensor(*y.shape).bfloat16().to(y).clone(memory_format=layout)
    return torch.autograd.grad(y, inputs, dy)


@each_function
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_gradients_match_pytorchs(name, dtype, device):
    for seed, (arguments, words) in enumerate(rounded_calls(name, dtype)):
        ours = gradients(function_for(name, dtype), moved(arguments, device, dtype), seed)
        # PyTorch's max_pool3d refuses some layouts of dy.
        theirs = gradients(torch_function(name), arguments, seed, torch.contiguous_format)
        for gradient, expected in zip(ours, theirs, strict=True):
            # A narrow y or statistic, saved by the forward pass, adds its own rounding.
            assert_near(gradient, expected, 2 * tolerance(name, dtype), words)


@each_function
def test_gradients_match_finite_differences_of_the_reference(name):
    step = 1e-6
    for seed, (arguments, words) in enumerate(rounded_calls(name, torch.float64)):
        d, function = Draw(seed), getattr(libops.reference, name)
        floats = {key: x.requires_grad_() for key, x in differentiable(arguments).items()}
        y = as_tuple(function(**arguments))[0]
        dy = d.tensor(*y.shape)
        y.backward(dy)
        for key, x in floats.items():
            direction = d.tensor(*x.shape)
            with torch.no_grad():
                above, below = (
                    as_tuple(function(**arguments | {key: x + h * direction}))[0]
                    for h in (step, -step)
                )
            slope = ((above - below) * dy).sum() / (2 * step)
            assert_near((x.grad * direction).sum(), slope, 1e-6, f"{key}, {words}")
