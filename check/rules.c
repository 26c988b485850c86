/* Each rule is a kind of fault that some library has had. The reference gives the right result.
 * A tensor's values repeat until it is full, so every channel or row gets them. */
#include "check/cases.h"
#include "check/pattern.h"

/* clang-format off */
/* Small inputs reach only a kernel's tail, so each rule runs at widths of 1, 17, 33 and 65, and at
 * 64, since a GPU's fastest kernels take only whole vectors. */
#define WIDE "{{1..33..16}|{64..65}}"
#define TYPES " dtype={f32|f16|bf16}"
#define TWO_TYPES " dtype={f32|f16}"
/* Each of these has solvers of its own. */
#define CHANNELS " {c=" WIDE " k=@ groups=@|c={1|16} k=" WIDE "|c=32 k=32 groups=8}"
#define ROW TWO_TYPES CHANNELS " in=1x"
#define LAYERS "conv " CHANNELS " in=4x5 kernel={1|3 pad=1}"
#define FIRST_LAYER "conv c=3 k=64 in=9x10 kernel=7 stride=2 pad=3"
#define GEMMS "gemm m=5 {n=" WIDE " k={1|64 tb=1}|n=8 k=1032|n=32 k=128 tb=1 weights=s4 group_size=32 packed={0|1}}"
#define LAYOUTS " layout={nhwc|nchw}"
enum { BOUNDED, EXACT };

static const struct {
    const char *name, *pattern, *values;
    int exact;
} rules[] = {
    {"f32 means f32", "gemm m=64 n=64 k=64", "a=1.000244140625 b=1,0*64", EXACT},
    {"f32 means f32", "conv c=64 k=64 in=8x8 kernel=1", "x=1.000244140625 w=1,0*64", EXACT},
    {"f32 means f32", "{" LAYERS "|" FIRST_LAYER "} math=strict", "x=1.000244140625 w=1", EXACT},
    {"f32 means f32", "conv dir=bwd_weights" CHANNELS " in=4x5 kernel=3 math=strict", "x=1.000244140625 dy=1", EXACT},
    {"beta=0 never reads the output", "gemm m=" WIDE " n=@ k={1|64}" TYPES, "a=2 b=3 y=nan", EXACT},
    {"alpha=0 never reads the inputs", GEMMS " alpha=0 beta=1" TWO_TYPES, "a=nan y=5", EXACT},
    {"alpha=0 never reads the inputs", "{" LAYERS "|" FIRST_LAYER "} alpha=0 beta=1" TWO_TYPES, "x=nan w=nan y=5", EXACT},
    {"an empty sum owes its output", "gemm m=" WIDE " n=@ k=0 beta=2" TYPES, "y=5", EXACT},
    {"an empty sum owes its output", "conv dir=bwd_weights n=0 c=" WIDE " k=@ in=4x4 kernel=3 bias=1 accumulate={0|1}"
     TWO_TYPES, "dw=5 dbias=7", EXACT},
    {"16-bit sums are made in f32", "conv dir=bwd_weights {c=" WIDE " k=2 kernel=1|c=3 k=8 kernel=3} in=64x64 bias=1"
     " dtype={f16|bf16}", "dy=1 x=1", EXACT},
    {"16-bit sums are made in f32", "pool mode=avg c=" WIDE " in=64x64 kernel=64 dtype=f16", "x=16", EXACT},
    {"16-bit sums are made in f32", "gemm m=5 n=" WIDE " k={512 dtype=bf16|4096 dtype=f16}", "a=1 b=1", EXACT},
    {"16-bit sums are made in f32", "conv {c=512 k=16 in=3x3 kernel=3|c=16 k=16 groups={1|4|16} in=17x17 kernel=17}"
     " math=strict dtype=bf16", "x=1 w=1", EXACT},
    {"16-bit sums are made in f32", "{softmax|rmsnorm|layernorm|batchnorm mode=train} shape=2x2x4096 dtype={f16|bf16}",
     "x=16,17", BOUNDED},
    {"16-bit sums are made in f32", "reduce fn=sum shape=" WIDE "x4096 dtype={f16|bf16}", "x=1", EXACT},
    {"attention's scores are f32", "attention heads=1 seq=" WIDE " dim=64 dtype=f16", "q=200 k=200", BOUNDED},
    {"long f32 sums are blocked", "reduce fn={sum|mean} shape=1x1000000", "x=0.1", BOUNDED},
    {"int8 is exact", "gemm m=" WIDE " n=@ k=2 dtype=u8 output=s32", "a=200 b=100", EXACT},
    {"int8 is exact", "gemm m=" WIDE " n=@ k=2 dtype=s8 output=s32", "a=-128 b=-128", EXACT},
    {"int8 is exact", LAYERS " dtype=u8 output=s32", "x=200 w=100", EXACT},
    {"int8 is exact", LAYERS " dtype=s8 output=s32", "x=-128 w=-128", EXACT},
    {"quantized padding is the zero point", "conv" CHANNELS " in=1x1 kernel=3 pad=1 dtype=u8 x_zero_point=1 output=s32",
     "x=130 x_zero_point=128 w=1", EXACT},
    {"round to even, add the zero point, clamp", "quantize shape=" WIDE "x6 zero_point=1",
     "x=0.5,1.5,2.5,-2.5,-200,3e9 scale=1 zero_point=1", EXACT},
    {"round to even, add the zero point, clamp", "conv c=" WIDE " k=@ groups=@ in=3x3 kernel=3 dtype=s8 scale=1 output=s8"
     " y_zero_point=1", "x=1 w=1,0*8 scale=0.5,1.5,2.5,-2.5,-200,3e9 y_zero_point=1", EXACT},
    {"round to even, add the zero point, clamp", "gemm m=" WIDE " n=6 k=1 dtype=s8 scale=1 output=s8 y_zero_point=1",
     "a=1 b=1 scale=0.5,1.5,2.5,-2.5,-200,3e9 y_zero_point=1", EXACT},
    {"round to even, then clamp", "quantize shape=" WIDE "x6 per=row dynamic=1", "x=0.5,1.5,2.5,-2.5,127,-127", BOUNDED},
    {"round to even, then clamp", "copy shape=" WIDE "x6 y.dtype={s8|u8}", "x=0.5,1.5,2.5,-2.5,-200,3e9", EXACT},
    {"narrowing keeps NaN", "copy shape=" WIDE "x3 y.dtype={bf16|f16}", "x=#3f808000,#3f818000,#7f800001", EXACT},
    {"narrowing keeps NaN", "gemm m=3 n=" WIDE " k=1 y.dtype={bf16|f16}", "a=#3f808000,#3f818000,#7f800001 b=1", EXACT},
    {"strict math has no Winograd", "conv c=1 k=" WIDE " in=1x4 kernel=1x3 math=strict", "x=1,1e8,1,1 w=1,0,0", EXACT},
    {"strict math has no Winograd", "conv c=32 k=32 in=12x12 kernel=3 math=strict", "x=1,1e8,1,1 w=1,0*287", EXACT},
    {"a NaN never vanishes in Winograd", "conv c=32 k=32 in=12x12 kernel=3 pad=1 act=relu" TWO_TYPES, "x=1*77,nan,1*9999", BOUNDED},
    {"a NaN never vanishes in Winograd", "conv dir={bwd_data|bwd_weights} n=2 c=32 k=32 in=12x12 kernel=3 pad=1",
     "dy=1*77,nan,1*9999", BOUNDED},
    {"reproducible in any batch", "gemm m=257 n=" WIDE " k=4 reproducible=1", "a=16777216,1,1,-16777216 b=1", BOUNDED},

    {"activations keep NaN", "act fn={relu|clamp|leaky_relu} shape=" WIDE "x5" TYPES, "x=nan,-1,2,-inf,inf", BOUNDED},
    {"fused activations keep NaN", "gemm m=5 n=" WIDE " k=1 act={relu|clamp}" TYPES, "a=nan,-1,2,-inf,inf b=1", EXACT},
    {"fused activations keep NaN", GEMMS " act=relu" TWO_TYPES, "a=nan,1*9999", BOUNDED},
    {"fused activations keep NaN", "conv" ROW "5 kernel=1 act=relu", "x=nan,-1,2,-inf,inf w=1", EXACT},
    {"fused activations keep NaN", "{" LAYERS "|" FIRST_LAYER "} act=relu" TWO_TYPES, "x=nan,1*9999", BOUNDED},
    {"fused activations keep NaN", "{batchnorm mode={infer|train}|groupnorm groups=0} shape=1x" WIDE "x5 act=relu" TWO_TYPES,
     "x=nan,-1,2,1*7", BOUNDED},
    {"no intermediate overflows", "act fn={sigmoid|tanh|softplus|gelu_tanh|silu|mish} shape=65x6" TYPES,
     "x=100,50,12,-100,-50,-12", BOUNDED},
    {"no intermediate overflows", "gemm m=6 n=" WIDE " k=1 act={sigmoid|tanh|gelu_tanh|silu}" TWO_TYPES,
     "a=100,50,12,-100,-50,-12 b=1", BOUNDED},
    {"the GELUs are never swapped", "act fn={gelu|gelu_tanh} shape=" WIDE, "x=-3", BOUNDED},
    {"the GELUs are never swapped", "gemm m=1 n=" WIDE " k=1 act={gelu|gelu_tanh}" TWO_TYPES, "a=-3 b=1", BOUNDED},
    {"softmax subtracts the maximum", "softmax shape={1|33}x{2|34|66} log={0|1}" TWO_TYPES, "x=-200,-201", BOUNDED},
    {"softmax subtracts the maximum", "softmax shape=2x" WIDE " axis=0", "x=-200,-201,-202", BOUNDED},
    {"softmax survives runs of -inf", "softmax shape={1|33}x130" TWO_TYPES, "x=-inf*128,-200,-201", BOUNDED},
    {"softmax survives runs of -inf", "softmax shape=130x17 axis=0", "x=-inf*2176,-200*17,-201*17", BOUNDED},
    {"max pool keeps NaN and -inf", "pool mode=max c=" WIDE " in=1x8 kernel=1x2 stride=2 indices={0|1}" LAYOUTS
     TWO_TYPES, "x=nan,1,1,nan,-inf,-inf,5,5", EXACT},
    {"ceil mode starts no window past the input", "pool mode=max c=" WIDE " in=3 kernel=2 stride=2 pad=1 ceil=1"
     LAYOUTS " dtype={f32|f16|s8}", "x=-1,-2,-3", EXACT},
    {"an average never counts the overhang", "pool mode=avg c=" WIDE " in=4 kernel=3 stride=2 pad=1 ceil=1 count_pad={0|1}"
     LAYOUTS TWO_TYPES, "x=3,6,9,12", BOUNDED},
    {"the first maximum takes the gradient", "pool dir=bwd mode=max c=" WIDE " in=1x6 kernel=1x2 stride=2" LAYOUTS,
     "x=5,5,1,2,-inf,-inf dy=1,2,3", EXACT},
    {"a kink's derivative is the flat side's", "act dir=bwd fn={relu|clamp} shape=" WIDE "x4", "x=0,6,-1,2 dy=1", EXACT},
    {"quantized padding is the zero point", "pool mode=avg c=" WIDE " in=1 kernel=3 pad=1 count_pad=1 zero_point=1 dtype=u8",
     "x=134 zero_point=128", EXACT},
    {"variance does not cancel", "{layernorm shape=" WIDE "x{3|66}|{batchnorm mode=train|groupnorm groups=0} shape=1x" WIDE "x3" LAYOUTS "}",
     "x=4999,5000,5001 scale=1 shift=0", BOUNDED},
    {"a constant row gives zeros", "layernorm shape=2x" WIDE, "x=3 scale=1 shift=0", BOUNDED},
    {"momentum weights the new batch", "batchnorm mode=train shape=1x" WIDE "x2 running=1 biased_var={0|1}" LAYOUTS,
     "x=0,4 running_mean=0 running_var=1", BOUNDED},
    {"dilation 1 is dense", "conv" ROW "5 kernel=1x2 dilation={1|1x2} math=strict", "x=1,2,3,4,5 w=1,10", EXACT},
    {"padding may be uneven", "conv" ROW "3 kernel=1x2 pad_after=0x1 math=strict", "x=1,2,3 w=1,10", EXACT},
    {"padding may be wider than the kernel", "conv" ROW "1 kernel=1 pad=0x2 bias=1", "x=5 w=2 bias=1", EXACT},
    {"output padding is computed", "conv" ROW "2 kernel=1x3 stride=1x2 pad=0x1 output_pad=0x1 transposed=1 math=strict",
     "x=1,2 w=1,10,100", EXACT},
    {"an input that no filter meets has no gradient", "conv dir=bwd_data" ROW "5 kernel=1x2 stride=1x2 math=strict",
     "dy=2,3 w=1,10", EXACT},
    {"a fully masked row is zero", "attention heads=1 seq=2 dim=" WIDE " v_dim=1 mask=bool" TYPES,
     "q=1 k=0 v=2,4 mask=1,1,0,0", BOUNDED},
    {"a fully masked row is zero", "attention heads=1 seq=2 dim=64 mask=add" TYPES,
     "q=1 k=0 v=2*64,4*64 mask=0,0,-inf,-inf", BOUNDED},
    {"the caller anchors a causal mask", "attention heads=" WIDE " seq=1 kv_seq=2 dim=64 causal={1|bottom_right}" TYPES,
     "k=0 v=2*64,4*64", BOUNDED},
    {"keys past the length are never read", "attention heads=2 seq={1|17} kv_seq=80 dim=64 key_lengths=1" TYPES,
     "k=1*2112,nan*3008 v=1,2*2111,nan*3008 key_lengths=33", BOUNDED},
    {"keys past the length are never read", "attention dir=bwd heads=1 seq=17 kv_seq=80 dim=64 key_lengths=1" TYPES,
     "k=1*2112,nan*3008 v=1,2*2111,nan*3008 key_lengths=33", BOUNDED},
    {"a fully masked row has no gradient", "attention dir=bwd heads=1 seq=2 dim=64 mask=add dmask=1" TYPES,
     "mask=0,0,-inf,-inf lse=5,-inf", BOUNDED},

    {"a size-1 axis's stride is ignored", "gemm m=1 n=" WIDE " k=1 a.strides=999x-7", "a=2", EXACT},
    {"inputs may broadcast", "gemm m=" WIDE " n=@ k=3 a.strides=0x1", "a=1,2,3 b=1,2", EXACT},
    {"pointers need only an element's alignment", "gemm m=" WIDE " n=64 k=64 a.offset=1 b.offset=1 y.offset=1" TYPES,
     "a=1,-2,3 b=1,2,-1", EXACT},
};
/* clang-format on */

void visit_rules(const options *o, job_visitor visit, void *state) {
    for (int i = 0; i < LENGTH(rules) && o->sets >> SET_GIVEN & 1; i++) {
        chooser c = {0};
        do {
            job j = {.exact = rules[i].exact, .sets = 1U << SET_GIVEN, .seed = o->seed};
            expand_pattern(rules[i].pattern, &c, j.line);
            APPEND(j.name, "%s", rules[i].name);
            APPEND(j.values, "%s", rules[i].values);
            visit(state, &j);
        } while (advance_chooser(&c));
    }
}
