#include "check/cases.h"
#include "check/pattern.h"

enum { RANDOM_CASES = 1200, RANDOM_SEED = 20250 };

/* clang-format off */
#define TYPES " dtype={f32|f16|bf16}"
#define LAYOUTS " layout={nhwc|nchw}"

static const struct {
    const char *name, *pattern;
} groups[] = {
    {"ResNet-50", "conv {c=3 k=64 in=80x80 kernel=7 stride=2 pad=3|c=64 k=256 in=28x28 kernel=1|"
                  "c=64 k=64 in=28x28 kernel=3 pad=1|c=128 k=128 in=28x28 kernel=3 stride=2 pad=1|"
                  "c=256 k=1024 in=7x7 kernel=1 residual=1|c=512 k=160 in=7x7 kernel=3 pad=1}"
                  " bias=1 act=relu dtype={f32|f16}"},
    {"ResNet-50", "conv dir={bwd_data|bwd_weights} n=2 {c=3 k=64 in=40x40 kernel=7 stride=2 pad=3|"
                  "c=64 k=64 in=14x14 kernel=3 pad=1 stride={1|2}|"
                  "c=64 k=128 in=14x14 kernel=1 stride={1|2}} dtype={f32|f16}"},
    {"ResNet-50", "pool c={64 in=112x112 mode=max kernel=3 stride=2 pad=1|2048 in=7x7 mode=avg out=1}"
                  TYPES},
    {"ResNet-50", "batchnorm mode={infer|train} shape=4x64x28x28 act=relu" LAYOUTS TYPES},
    {"ResNet-50", "gemm m=1 n=1000 k=2048 tb=1 bias=1 packed=1" TYPES},
    {"MobileNetV2", "conv {c=144 k=144 groups=144 in=56x56 kernel=3 pad=1 stride={1|2}|"
                    "c=144 k=24 in=56x56 kernel=1} bias=1 act=clamp dtype={f32|f16}"},
    {"MobileNetV2", "conv dir={bwd_data|bwd_weights bias=1} n=2 c=72 k=72 groups={72|18} in=14x14"
                    " kernel=3 pad=1 stride={1|2} dtype={f32|bf16}"},
    {"ResNeXt", "conv c=256 k=256 groups=32 in=14x14 kernel=3 pad=1" TYPES},
    {"U-Net", "conv c=64 k=32 in=16x16 kernel=4 stride=2 pad=1 transposed=1" TYPES},
    {"U-Net", "groupnorm shape=1x128x32x32 groups=32 act=silu" TYPES},
    {"U-Net", "resize mode={nearest|linear} c=64 in=20x20 out=40x40" TYPES},
    {"ViT", "gemm m=50 n=768 k=768 bias=1 act=gelu packed=1" TYPES},
    {"ViT", "attention heads=3 seq=197 dim=64" TYPES},
    {"ViT", "{layernorm|softmax|act fn=gelu|binary fn=add} shape=197x768" TYPES},
    {"ViT", "preprocess in=300x400 out=224x224 mean0=0.485 deviation0=0.229"},
    {"Llama", "gemm m=4 n=512 k=4096 tb=1" TYPES},
    {"Llama", "attention dim=128 {heads=4 kv_heads=1 seq=128 causal=1|heads=8 kv_heads=2 seq=1 kv_seq=2049}" TYPES},
    {"Llama", "attention dir=bwd heads=2 kv_heads=1 seq=70 dim=128 causal=1" TYPES},
    {"Llama", "{rmsnorm shape=16x4096|rotary heads=8 seq=64 dim=128|gather shape=1000x256 indices=64|"
              "reduce fn={argmax|sum} shape=4x32000|softmax shape=2x32000}" TYPES},
    {"Llama", "gemm m={1|16|40} n=256 k=1024 tb=1 packed=1 weights={s4|u4 b_zero_point=1|s8}"
              " group_size=128 dtype={f32|bf16}"},
    {"Llama", "quantize shape=16x4096 {per=row|group_size=32 output=s4} dynamic=1"},
    {"int8", "conv {c=3 k=32 in=30x30 kernel=7 stride=2 pad=3|c=64 k=64 in=14x14 kernel={1|3 pad=1}|"
             "c=72 k=72 groups=72 in=14x14 kernel=3 pad=1} dtype={u8|s8} x_zero_point=1"
             " {output=s32|x_scale=1 scale=1 bias=1 act=relu output=u8 y_scale=1 y_zero_point=1}"},
    {"int8", "gemm m={1|7|50} n={17|65} k={3|768} dtype={u8|s8} packed=1"
             " {output=s32|a_scale=row a_zero_point=row scale=1 bias=1 bias.dtype=f32}"},
    {"training", "pool dir=bwd c={16 in=28x28 mode=max kernel=3 stride=2 pad=1|256 in=7x7 mode=avg out=1}"
                 LAYOUTS " dtype={f32|f16}"},
    {"training", "{batchnorm mode=train{| act=relu}|groupnorm groups=8} dir=bwd shape=2x32x14x14" LAYOUTS
                 " dtype={f32|bf16}"},
    {"training", "{layernorm|rmsnorm|softmax|softmax log=1} dir=bwd shape=17x768" TYPES},
    {"training", "act dir=bwd fn={relu|clamp|leaky_relu|sigmoid|tanh|silu|hard_swish|gelu|gelu_tanh|prelu|"
                 "elu|hard_sigmoid|softplus|mish|erf|exp|log|sqrt} shape=3x341"},
    {"int8 pooling", "pool mode={max|avg{| zero_point=1}} c=48 in=14x14 kernel=3 stride=2 pad=1 dtype={u8|s8}"},
    {"FP8", "gemm m={1|70} n=72 k={144|1000} tb=1 dtype=e4m3 a_scale=row scale=1"
            " output={f32|bf16|e4m3 y_scale=1}"},
    {"each type", "{copy shape=3x171|fill shape=3x171 value=1|gather shape=9x33 indices=5}"
                  " dtype={f32|f16|bf16|f64|s8|u8|s32|s64|bool}"},
    {"each type", "{resize mode={nearest|linear} c=17 in=5x6 out=9x11 dtype={s8|u8}|"
                  "preprocess in=12x16 out=7x9 dtype={f16|bf16|u8}|dequantize shape=3x171 dtype=s32}"},
    {"each type", "{conv dir={bwd_data|bwd_weights} c=8 k=17 in=5x6 kernel=3|quantize shape=3x171|"
                  "pool dir=bwd mode=max c=17 in=5x6 kernel=2|act dir=bwd fn=gelu shape=3x171|"
                  "{batchnorm mode=train|groupnorm groups=2} dir=bwd shape=2x8x5x5} dtype={f16|bf16}"},
    {"each argument", "{softmax{| dir=bwd}|act{| dir=bwd} fn=prelu|{layernorm|rmsnorm}{| dir=bwd}|binary fn=sub|"
                      "reduce fn=mean} shape=2x9x5x6 layout=nhwc"},
    {"each argument", "{batchnorm mode=train|groupnorm groups=3}{| dir=bwd{| dparams=0}} shape=2x9x5x6"
                      " {shift=0|act=clamp clamp_min=-0.5 clamp_max=0.7|act=leaky_relu slope=0.3}"},
    {"each argument", "act{| dir=bwd} shape=171 fn={clamp clamp_min=-0.5 clamp_max=0.25|leaky_relu slope=0.2|"
                      "elu elu_alpha=1.7|softplus softplus_beta=3|hard_sigmoid gate_slope=0.7 gate_offset=0.3}"},
    {"each argument", "pool{| dir=bwd} c=9 in=7x6 kernel=3 pad=1 pad_after=0"
                      " mode={max indices=1 indexing={tensor|column_major}|avg divisor=5}"},
    {"each argument", "{conv dir=bwd_weights c=3 k=5 in=4x5 kernel=3 stride=2 transposed=1 output_pad=1|"
                      "resize c=3 in=3x4x5 out=4x6x11 scale0=1.4 scale1=1.6 scale2=2.3|"
                      "rotary heads=2 seq=5 dim=8 rows=40 positions=1}"},
    {"each argument", "{layernorm|rmsnorm}{ saved=1 epsilon=0.5| dir=bwd {dx=0|dparams=0|accumulate=1}} shape=3x5x17"
                      " axis=1 residual=1 sum=1"},
    {"each argument", "{act fn=prelu {dx|dslopes}=0|{batchnorm|groupnorm groups=3} dx=0} dir=bwd shape=2x9x5"},
    {"each argument", "attention dir=bwd heads=2 seq=9 dim=16 scale=0.4 {dq=0|dk=0|dv=0|dlse=1|mask=add dmask=1}"},
    {"a million outputs", "gemm m=1024 n=1024 k=8"},
    {"a long sum", "gemm m=9 n=16 k=65536" TYPES},
    {"TF32", "{gemm m=65 n=128 k=1024|conv c=32 k=32 in=14x14 kernel=3} math=tf32"},

    {"tile edges", "gemm m={1|5|6|7|13} n={1|15|16|17|33|65} k={1|17} tb={0|1}"},
    {"tile edges", "gemm {m={127..129} n={255..257} k=24|m=13 n=33 k={255..257}} dtype={f32|bf16}"},
    {"tile edges", "conv c={1|8|17} k={15|16|33} in={3x3|6x7|9x13} kernel={1|3 pad=1}" LAYOUTS},
    {"tile edges", "conv c={7..65..29} k=@ groups=@ in=9x11 kernel={3 pad=1|5 pad=2} stride={1|2}"},
    {"tile edges", "pool mode={max|avg} c={1|15|17|65} in=7x9 kernel=3 stride=2 pad=1" LAYOUTS},
    {"tile edges", "{softmax|layernorm|rmsnorm|reduce fn=sum|reduce fn=max} shape=3x{1|7|8|9|31|33|1025}"},
    {"tile edges", "attention heads=1 seq={1|63|65} kv_seq={63|64|129} dim=64 causal={0|bottom_right}"
                   " dtype={f32|f16}"},
    {"tile edges", "attention dir=bwd heads=1 seq={63|65} kv_seq={64|129} dim=8"
                   " causal={0|bottom_right} dtype={f32|f16}"},
    {"tile edges", "copy shape=2x{7|8|33}x{7|17} to=nhwc y.dtype={f32|f16|s8}"},
    {"each function", "act fn={relu|clamp|leaky_relu|sigmoid|tanh|silu|hard_swish|gelu|gelu_tanh|prelu|"
                      "elu|hard_sigmoid|softplus|mish|erf|exp|log|sqrt} shape=3x1365" TYPES},
    {"each function", "gemm m=9 n=35 k=20 bias=1 act={clamp|leaky_relu|sigmoid|tanh|silu|hard_swish|"
                      "gelu|gelu_tanh}"},
    {"each function", "{quantize output|dequantize dtype}={s8|u8|s4|u4|e4m3} shape=3x171"
                      " per={tensor|axis} zero_point=1"},
    {"empty", "{gemm m={0|3} n=5 k=0|gemm m=3 n=0 k=2|conv n=0 c=3 k=5 in=4x4 kernel=3|"
              "pool mode=max n=0 c=3 in=4x4 kernel=2|{softmax|act fn=relu|layernorm} shape=0x5}"},
    {"a batch of 65536", "{gemm batch=65536 m=1 n=2 k=2|conv n=65536 c=1 k=2 in=2 kernel=2|"
                         "pool mode=max n=65536 c=1 in=2 kernel=2|softmax shape=65536x2}"},
};
/* clang-format on */

void visit_suite(const options *o, job_visitor visit, void *state) {
    for (int i = 0; i < LENGTH(groups); i++) {
        chooser c = {0};
        do {
            char line[OPS_LINE_SIZE];
            expand_pattern(groups[i].pattern, &c, line);
            job j = job_for(o, line, groups[i].name);
            visit(state, &j);
        } while (advance_chooser(&c));
    }
    visit_rules(o, visit, state);
    visit_random(o, RANDOM_CASES, RANDOM_SEED, visit, state);
}
