"""ops-bench --from: benchdnn's descriptors, oneDNN's log and MIOpenDriver's commands."""

import json

import pytest
from run_bench import bench

TEMPLATE = (
    "onednn_verbose,v1,primitive,info,template:operation,engine,primitive,implementation,"
    "prop_kind,memory_descriptors,attributes,auxiliary,problem_desc,exec_time\n"
)
WINDOW = "mb1_ic8oc4_ih6oh6kh3sh1dh0ph1_iw6ow6kw3sw1dw0pw1"
WINDOW_CASE = "conv c=8 k=4 in=6x6 kernel=3 pad=1"


@pytest.fixture
def convert(tmp_path):
    def run(form, text, *options, status=0):
        path = tmp_path / "problems.txt"
        path.write_bytes(text.encode())
        return bench("--from", form, *(options or ["--list"]), path, status=status)

    return run


def canonical(*lines):
    return bench("--list", *lines).stdout


def tensors(tag, bias="undef", **tags):
    described = [f"{name}:f32::blocked:{tags.get(name, tag)}::f0" for name in ("src", "wei", "dst")]
    return " ".join(described) + f" bia:{bias}::blocked:a::f0"


def execution(primitive, memory, problem, attributes="", auxiliary="", kind="forward_inference"):
    fields = [primitive, "jit", kind, memory, attributes, auxiliary, problem, "0.25"]
    return "onednn_verbose,v1,primitive,exec,cpu," + ",".join(fields) + "\n"


@pytest.mark.parametrize(
    ("descriptor", "keys"),
    [
        ("ic3oc5ih9kh3", "n=2 c=3 k=5 in=9x9 kernel=3"),
        ("kw3_iw9_oc5_ic3_mb7", "n=7 c=3 k=5 in=9 kernel=3"),
        ("ic3oc5id9kd3pd1", "n=2 c=3 k=5 in=9x9x9 kernel=3 pad=1"),
        ("g3ic6oc9ih9kh3dh1", "n=2 c=6 k=9 groups=3 in=9x9 kernel=3 dilation=2"),
        ("ic3oc5ih9oh9kh5", "n=2 c=3 k=5 in=9x9 kernel=5 pad=2"),
        ("ic3oc5ih10oh5kh3sh2ph1", "n=2 c=3 k=5 in=10x10 kernel=3 stride=2 pad=1 pad_after=0"),
        ("ic3oc5iw10ow4kw1sw2pw0", "n=2 c=3 k=5 in=10 kernel=1 stride=2 pad_after=-3"),
        ("ic3oc5ih9kh3iw7kw1sw2", "n=2 c=3 k=5 in=9x7 kernel=3x1 stride=1x2"),
        ('ic3oc5iw9kw3n"Net 1:a#b*12"', 'n=2 c=3 k=5 in=9 kernel=3 count=12 name="Net 1:a#b"'),
        ("\ufeff\tIC3OC5IW9KW3 # wide\r\n\r\n", "n=2 c=3 k=5 in=9 kernel=3"),
        ("--mb=4\xa0\x1b[1;32mic3oc5iw9kw3\x1b[0m\xa0# pasted", "n=4 c=3 k=5 in=9 kernel=3"),
    ],
)
def test_benchdnn_convolutions(convert, descriptor, keys):
    assert convert("benchdnn:conv", descriptor).stdout == canonical(f"conv {keys} bias=1")


def test_benchdnn_pooling(convert):
    output = convert(
        "benchdnn:pool",
        "ic4ih8oh4kh3sh2\nic4iw8ow3kw3sw2pw0\nic4iw8ow9kw2pw2\n--alg=avg_p ic4iw8kw2\n",
    )
    assert output.stdout == canonical(
        "pool mode=max n=2 c=4 in=8x8 kernel=3 stride=2 pad_after=1",
        "pool mode=max n=2 c=4 in=8 kernel=3 stride=2",
        "pool mode=avg count_pad=1 n=2 c=4 in=8 kernel=2",
    )
    assert ":3: skipped: pool: window 0" in output.stderr
    assert "of 4 problems, 1 skipped" in output.stderr


@pytest.mark.parametrize(
    ("form", "text", "case"),
    [
        ("conv", "--dir=BWD_D ic3oc5iw9kw3", "conv dir=bwd_data k=5"),
        ("conv", "--dir=BWD_W ic3oc5iw9kw3", "conv dir=bwd_weights k=5"),
        ("conv", "--dir=BWD_WB ic3oc5iw9kw3", "conv dir=bwd_weights k=5 bias=1"),
        ("pool", "--dir=BWD_D ic3iw9kw3", "pool dir=bwd mode=max"),
        ("pool", "--dir=BWD_D --alg=avg_np ic3iw9kw3", "pool dir=bwd mode=avg"),
    ],
)
def test_benchdnn_gradients(convert, form, text, case):
    assert convert(f"benchdnn:{form}", text).stdout == canonical(f"{case} n=2 c=3 in=9 kernel=3")


def test_benchdnn_products(convert):
    output = convert("benchdnn:matmul", '2x3:3x4\n5x2x3:5x3x4_n"qk*6"\n5x1x2x3:1x7x3x4\n')
    assert output.stdout == canonical(
        "gemm m=2 n=4 k=3",
        "gemm m=2 n=4 k=3 batch=5 name=qk count=6",
        "gemm m=2 n=4 k=3 batch=5x7 a.shape=5x1x2x3 b.shape=1x7x3x4",
    )


def test_benchdnn_options_hold_until_a_reset(convert, tmp_path):
    (tmp_path / "shapes").write_text("ic3oc5iw9kw3\n")
    output = convert(
        "benchdnn:conv",
        "--conv --mb=4 --dt=bf16 --dir=FWD_I --batch=shapes\n"
        "--attr-scales=src:common:2 ic1oc1iw9kw3\n--reset\n--batch=shapes\n",
    )
    assert output.stdout == canonical(
        "conv n=4 c=3 k=5 in=9 kernel=3 dtype=bf16", "conv n=2 c=3 k=5 in=9 kernel=3 bias=1"
    )
    assert ":2: skipped: the option --attr-scales=src:common:2" in output.stderr


@pytest.mark.parametrize(
    ("form", "text", "message"),
    [
        ("benchdnn:conv", "ic3oc5iw9kw3\nic3oc5iq9", ":2: expected a key and a number"),
        ("benchdnn:conv", "ic3oc5iw9", "needs iw, kw"),
        ("benchdnn:conv", "ic3oc5iw9kw3sw0", "a stride above 0"),
        ("benchdnn:conv", "ic3oc5iw99999999999999999999kw3", "expected a key and a number"),
        ("benchdnn:conv", "ic3iw9kw3", "is it a pooling problem?"),
        ("benchdnn:conv", "--batch=problems.txt", "include each other"),
        ("benchdnn:pool", "ic3oc5iw9kw3", "is it a convolution?"),
        ("benchdnn:matmul", "2x3:4x5", "values of K"),
        ("benchdnn:matmul", "2x3", "expected MxK:KxN"),
        ("miopen", "MIOpenDriver conv -n four", "--batchsize (four) must be a whole number"),
        ("miopen", "MIOpenDriver conv -n", "expected a flag and its value"),
        ("onednn-log", "ic3oc5iw9kw3", "holds no problem"),
        ("caffe", "", "--from (caffe) must be"),
    ],
)
def test_bad_syntax_is_placed_and_explained(convert, form, text, message):
    output = convert(form, text, status=2)
    assert message in output.stderr
    assert not output.stdout


def test_miopen_commands(convert):
    output = convert(
        "miopen",
        "./bin/MIOpenDriver conv -n 2 -c 8 -k 4 -H 9 -W 7 -y 3 -x 1 -p 1 -q 0 -u 2 -v 1 -l 2 -j 1"
        " -g 2 -F 1 -t 1\n"
        "MIOpen(HIP): Command [LogCmdConvolution] MIOpenDriver convbfp16 --forw 1 -I NHWC -O NHWC"
        " -f NHWC -b 1\n"
        "convfp16 -n 1 -_ 3 --in_d 4 -# 2 -% 1 -m trans -F 1\n",
    )
    assert output.stdout == canonical(
        "conv n=2 c=8 k=4 in=9x7 kernel=3x1 pad=1x0 stride=2x1 dilation=2x1 groups=2 layout=nchw",
        "conv n=100 c=3 k=32 in=32x32 kernel=3 bias=1 dtype=bf16",
        "conv c=3 k=32 in=4x32x32 kernel=3 stride=2x1x1 output_pad=1x0x0 transposed=1 layout=nchw"
        " dtype=f16",
    )
    assert not output.stderr


def test_each_direction_of_a_miopen_command_is_a_problem(convert):
    output = convert("miopen", "convfp16 -n 1 -b 1\nconvfp16 -n 1 -b 1 -F 4\n")
    layer = "c=3 k=32 in=32x32 kernel=3 layout=nchw dtype=f16"
    weights = f"conv dir=bwd_weights {layer} bias=1"
    assert output.stdout == canonical(
        f"conv {layer} bias=1", f"conv dir=bwd_data {layer}", weights, weights
    )
    assert not output.stderr


def test_miopen_problems_that_cannot_be_expressed_are_counted(convert):
    output = convert(
        "miopen",
        "conv -n 1 -F 1\nMIOpenDriver bnorm -n 1\nconv -F 1 --pad_val 3\nconv -F 1 -z same\n",
    )
    assert output.stdout == canonical("conv c=3 k=32 in=32x32 kernel=3 layout=nchw")
    for reason in "not bnorm", "--pad_val", "--pad_mode same":
        assert reason in output.stderr
    assert "of 4 problems, 3 skipped" in output.stderr


@pytest.mark.parametrize(
    ("line", "case"),
    [
        (execution("convolution", tensors("acdb"), WINDOW), WINDOW_CASE),
        (
            execution(
                "convolution", tensors("abcd", "f32"), WINDOW, "attr-post-ops:sum+eltwise_clip:0:4"
            ),
            f"{WINDOW_CASE} layout=nchw bias=1 beta=1 act=clamp clamp_max=4",
        ),
        (
            execution("deconvolution", tensors("acb"), "mb1_ic8oc4_iw5ow10kw3sw2dw0pw1"),
            "conv c=8 k=4 in=5 kernel=3 stride=2 pad=1 pad_after=0 transposed=1",
        ),
        (
            execution(
                "pooling",
                tensors("acb"),
                "mb1ic8_iw6ow3kw2sw2dw0pw0",
                auxiliary="alg:pooling_avg_include_padding",
            ),
            "pool mode=avg count_pad=1 c=8 in=6 kernel=2 stride=2",
        ),
        (
            execution("matmul", tensors("abc", wei="acb"), "5x2x3:5x3x4", kind="undef"),
            "gemm m=2 n=4 k=3 batch=5 tb=1",
        ),
        (
            execution("matmul", tensors("abc", wei="aCB16b64c"), "1x2x3:1x3x4", kind="undef"),
            "gemm m=2 n=4 k=3 packed=1",
        ),
        (
            execution("inner_product", tensors("ab", "f32"), "mb2ic30oc10"),
            "gemm m=2 n=10 k=30 tb=1 bias=1",
        ),
        (
            execution(
                "eltwise", tensors("ab"), "2x9", auxiliary="alg:eltwise_relu alpha:0.5 beta:0"
            ),
            "act fn=leaky_relu slope=0.5 shape=2x9",
        ),
        (
            execution("softmax", tensors("ab"), "2x9", auxiliary="alg:softmax_log axis:0"),
            "softmax shape=2x9 axis=0 log=1",
        ),
        (
            execution("eltwise", "data:bf16::blocked:ab::f0", "2x9", auxiliary="alg:eltwise_tanh"),
            "act fn=tanh shape=2x9 dtype=bf16",
        ),
        (
            execution("convolution", tensors("acdb"), WINDOW, kind="backward_data"),
            f"{WINDOW_CASE} dir=bwd_data",
        ),
        (
            execution(
                "convolution",
                "src_bf16::blocked:acdb:f0 diff_wei_f32::blocked:ABcd8a8b:f0 "
                "diff_bia_f32::blocked:a:f0 diff_dst_bf16::blocked:acdb:f0",
                WINDOW,
                kind="backward_weights",
            ),
            f"{WINDOW_CASE} dir=bwd_weights bias=1 dtype=bf16 dw.dtype=f32 dbias.dtype=f32",
        ),
        (
            execution(
                "pooling",
                tensors("acb"),
                "mb1ic8_iw6ow3kw2sw2dw0pw0",
                auxiliary="alg:pooling_max",
                kind="backward_data",
            ),
            "pool dir=bwd mode=max c=8 in=6 kernel=2 stride=2",
        ),
        (
            execution(
                "eltwise",
                "data:f32::blocked:ab::f0 diff:f32::blocked:ab::f0",
                "2x9",
                auxiliary="alg:eltwise_tanh_use_dst_for_bwd",
                kind="backward_data",
            ),
            "act dir=bwd fn=tanh from=y shape=2x9",
        ),
        (
            execution("softmax", tensors("ab"), "2x9", auxiliary="axis:1", kind="backward_data"),
            "softmax dir=bwd shape=2x9",
        ),
        (
            execution("inner_product", tensors("ab"), "mb2ic30oc10", kind="backward_data"),
            "gemm m=2 n=30 k=10",
        ),
        (
            execution("inner_product", tensors("ab"), "mb2ic30oc10", kind="backward_weights"),
            "gemm m=10 n=30 k=2 ta=1",
        ),
    ],
)
def test_onednn_primitives(convert, line, case):
    output = convert("onednn-log", TEMPLATE + "epoch 1\n" + line + line)
    assert output.stdout == canonical(f"{case} count=2")
    assert not output.stderr


def test_a_onednn_log_is_read_by_its_template(convert):
    log = (
        "onednn_verbose,info,prim_template:timestamp,operation,primitive,problem_desc,prop_kind,"
        "memory_descriptors,attributes,auxiliary,exec_time\n"
        f"onednn_verbose,17.5,exec,convolution,{WINDOW},forward_training,"
        "src_f32::blocked:acdb:f0 dst_f32::blocked:acdb:f0,,,0.1\n"
    )
    assert convert("onednn-log", log).stdout == canonical(WINDOW_CASE)


def test_nothing_in_a_onednn_log_is_dropped_or_changed_silently(convert):
    whole = execution("convolution", tensors("aBcd8b"), WINDOW)
    output = convert(
        "onednn-log",
        whole
        + execution("reorder", tensors("ab"), "2x2")
        + execution("convolution", tensors("acdb"), WINDOW, "attr-post-ops:binary_mul:f32:2")
        + execution("convolution", tensors("acdb"), WINDOW, "attr-scales:src0:0")
        + whole[:-12],
    )
    assert output.stdout == canonical(WINDOW_CASE)
    reasons = ["changed: the layouts aBcd8b", "a reorder", "binary_mul", "attr-scales", "cut short"]
    *reports, summary = output.stderr.splitlines()
    for number, (reason, line) in enumerate(zip(reasons, reports, strict=True), start=1):
        assert f":{number}: " in line
        assert reason in line
    assert "of 5 problems, 4 skipped and 1 changed" in summary


def test_foreign_problems_run(convert):
    output = convert("benchdnn:conv", 'ic3oc5ih8oh4kh1sh2n"a*3"', "--format=jsonl")
    result = json.loads(output.stdout)
    assert (result["name"], result["count"], result["verified"]) == ("a", 3, True)
