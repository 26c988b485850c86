/* Random cases. Half of the sizes are small, since that is where the edges are. */
#include "check/cases.h"
#include "check/data.h"
#include "check/pattern.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Larger draws are thrown back: many small cases find more than a few large ones. */
#define MOST_FLOPS 1e7
#define MOST_BYTES 1e6
#define ATTENTION_EFFORT 4 /* of its reference, for each operation, over that of a GEMM */

/* clang-format off */
#define TYPE "{||| dtype=f16| dtype=bf16}"
#define MATH "{|||| math=strict| math=tf32| reproducible=1}"
#define LAYOUT " layout={nhwc|nchw}"
#define FUSED "{relu|relu|clamp|leaky_relu|sigmoid|tanh|silu|hard_swish|gelu|gelu_tanh}"
#define FUSED_ACT \
    " act={" FUSED "|" FUSED "|{clamp clamp_min={-0.5|0.25} clamp_max={0.5|2}|leaky_relu slope={0.2|-3}}}"
#define ANY_ACT \
    " fn={" FUSED "|{prelu|elu|hard_sigmoid|softplus|mish|erf|exp|log|sqrt}|{clamp clamp_min=-0.5 clamp_max=0.25|" \
    "leaky_relu slope={0.2|-3}|elu elu_alpha={0.5|1.7}|softplus softplus_beta={0.5|3}|" \
    "hard_sigmoid gate_slope={0.2|0.7} gate_offset={0.5|0.3}}}"
#define EPILOGUE \
    "{|{| bias=1}{| act=relu}|{|| alpha={0|-1|0.5|1.7}}{|| beta={1|-0.5|0.3}}{||| scale=1}" \
    "{| bias=1}{|| residual=1{|| residual_mode={add_after|mul_after}}{|| residual.inplace=1}}" \
    "{|" FUSED_ACT "}} packed={0|1}"
#define CONV_GRADIENT \
    " dir={bwd_data{||| packed=1}|bwd_weights{| bias=1{|||| weights=0}}}{|| accumulate=1}"
#define INT8(x, w, extent) \
    " dtype={u8|u8|s8}{||||| weights=u8}{| " x "_zero_point=" extent "}{||||| " w "_zero_point=1} packed={0|1}" \
    "{ output=s32{|| bias=1}|{| " x "_scale=" extent "} scale=1{| bias=1{| bias.dtype=f32}}{|" FUSED_ACT "}" \
    "{|| output={f16|bf16}| residual=1| output={u8|s8} y_scale=1{| y_zero_point=1}" \
    "| output={u8|s8} y_scale=1 y_zero_point=1{| residual=1 residual_scale=1 residual_zero_point=1}}}"
#define IMAGE "{{1..30}x{1..30}|{1..30}x{1..30}|{1..30}x{1..30}|{1..100}|{1..7}x{1..8}x{1..9}}"
#define WINDOW \
    " kernel={1|3|3|{1..7}|{1..5}x{1..5}}{|| stride={2|{1..3}|{1..3}x{1..3}}}" \
    "{| pad={1|{0..3}|{0..2}x{0..2}}}{|||| pad_after={0..3}}{|||| dilation={2..3}}"
#define CHANNELS \
    "{c={1..70} k={1..70}|c={8..128..8} k={8..128..8}|c={1..70} k=@ groups=@|" \
    "c={4..64..4} k={4..64..4} groups={2|4}|c={1..9} groups=@ k={2..36}}"
#define SHAPE "{{1..3000}|{1..40}x{1..700}|{1..5}x{1..70}x{1..33}|{1..3}x{1..70}x{1..12}x{1..12}}"
#define ORDER "{||| layout=nhwc}"
#define PLANES "x{{1..20}x{1..20}|{2..300}|{1..5}x{1..5}x{1..5}}"
#define IN_PLACE "{||| x.inplace=1}"
#define EPSILON "{|| epsilon={0.001|0.5}}"
#define NORM EPSILON "{||| scale=0}{|| residual=1}{|| saved=1}" IN_PLACE TYPE
#define ACCUMULATE "{||| accumulate=1}"
#define NORM_GRADIENTS "{||| scale=0}{|| residual=1}{||||| dx=0| dparams=0}" ACCUMULATE TYPE
#define SMALL_SHAPE "{{1..3000}|{1..20}x{1..300}|{1..5}x{1..30}x{1..33}|{1..3}x{1..20}x{1..9}x{1..9}}"
#define ANY_TYPE "{f32|f16|bf16|f64|s8|u8|s32|s64|bool}"
#define QUANTIZING "{| per={axis|row}| group_size={1..40}}{| axis={0..2}} zero_point={0|1}"
#define SAMPLING \
    " mode={nearest|linear}{| coordinates={half_pixel|asymmetric|align_corners|" \
    "pytorch_half_pixel|half_pixel_symmetric} rounding={floor|ceil|half_down|half_up}}" LAYOUT

/* Those of one operator stand together. */
static const struct {
    int weight;
    const char *pattern;
} families[] = {
    {8, "gemm m={1..150} n={1..150} k={{1..64}|{1..600}|{8..512..8}|{1..9000}}{||| batch={2..5}}"
        " ta={0|1} tb={0|1}" EPILOGUE TYPE MATH},
    {2, "gemm m={1..60} n={1..150} k={{1..64}|{1..600}|{1..5000}}{||| batch={2..3}} ta={0|0|1} tb={0|1}"
        INT8("a", "b", "{1|1|row}")},
    {2, "gemm m={{1..4}|{1..40}} n={1..150} k={{1..300}|{32..640..32}} tb={0|1} weights={s4|u4|s8|u8}"
        "{| group_size={32|64|128|{1..70}}}{| b_zero_point=1}" EPILOGUE TYPE MATH},
    {1, "gemm m={1..100} n={1..150} k={{1..300}|{16..640..16}} tb={0|1|1} dtype=e4m3{| a_scale={1|row}}"
        "{| scale=1}{| bias=1}{||" FUSED_ACT "} output={f32|f16|bf16|e4m3 y_scale=1} packed={0|1}"},
    {11, "conv n={1..3} " CHANNELS " in=" IMAGE WINDOW
        "{||||| transposed=1{| output_pad=1}}" LAYOUT
         "{" EPILOGUE "|" EPILOGUE "|" CONV_GRADIENT "}" TYPE MATH},
    {2, "conv n={1..2} " CHANNELS " in=" IMAGE WINDOW "{||||| transposed=1}" LAYOUT INT8("x", "w", "1")},
    {3, "pool mode={max{| indices=1{|| indexing={tensor|column_major}}}|avg{ count_pad={0|1}| count_pad={0|1}| divisor={1..9}}}"
        " n={1..3} c={1..70} in=" IMAGE "{" WINDOW "|" WINDOW " ceil=1| out={1..7}}" LAYOUT TYPE},
    {1, "pool mode={max{|| indices=1}|avg count_pad={0|1}} zero_point={0|1} n={1..2} c={1..70} in=" IMAGE
        "{" WINDOW "| out={1..7}}" LAYOUT " dtype={u8|s8}"},
    {1, "pool dir=bwd mode={max{|| indices=1}|avg{ count_pad={0|1}| count_pad={0|1}| divisor={1..9}}}"
        " n={1..2} c={1..20} in=" IMAGE
        "{ kernel={2|3|{1..3}x{1..3}} stride={1..3} pad={0|1} ceil={0|1}{||| dilation=2}| out={1..4}}"
        LAYOUT ACCUMULATE TYPE},
    {1, "act dir=bwd{" ANY_ACT "|" ANY_ACT "|" ANY_ACT "| fn=prelu {dslopes|dx}=0}{|| from=y} shape="
        SMALL_SHAPE ORDER "{||| dy.inplace=1}" ACCUMULATE TYPE MATH},
    {1, "softmax dir=bwd shape=" SMALL_SHAPE ORDER "{| axis={0..2}} log={0|1}" ACCUMULATE TYPE},
    {1, "batchnorm dir=bwd mode={infer" EPSILON "|train|train} shape={1..3}x{1..24}" PLANES "{||" FUSED_ACT "}" LAYOUT
        NORM_GRADIENTS},
    {1, "groupnorm dir=bwd shape={1..2}x{4..24..4}" PLANES " groups={0|1|2|4}{||" FUSED_ACT "}" LAYOUT
        NORM_GRADIENTS},
    {1, "layernorm dir=bwd shape=" SMALL_SHAPE ORDER "{||| axis={0..2}}{||| shift=0}{||| sum=1}" NORM_GRADIENTS},
    {1, "rmsnorm dir=bwd shape=" SMALL_SHAPE ORDER "{||| axis={0..2}}{||| sum=1}" NORM_GRADIENTS},
    {3, "act " ANY_ACT " shape=" SHAPE ORDER IN_PLACE TYPE MATH},
    {2, "softmax shape=" SHAPE ORDER "{| axis={0..2}} log={0|1}" IN_PLACE TYPE MATH},
    {2, "batchnorm mode={infer|train{| momentum={0.01|0.9}}{|| biased_var=1| running=0}}"
        " shape={1..5}x{1..70}" PLANES "{||" FUSED_ACT "}" LAYOUT NORM},
    {1, "groupnorm shape={1..3}x{{1..40}" PLANES " groups=0|{4..64..4}" PLANES " groups={1|2|4}}"
        "{||" FUSED_ACT "}" LAYOUT NORM},
    {1, "layernorm shape=" SHAPE ORDER "{||| axis={0..2}}{||| shift=0}{||| sum=1}" NORM},
    {1, "rmsnorm shape=" SHAPE ORDER "{||| axis={0..2}}{||| sum=1}" NORM},
    {3, "attention n={1..2} {heads={1..4}|heads={2..8..2} kv_heads={1|2}} seq={1..140}"
        "{| kv_seq={1..400}} dim={{1..80}|32|64|128}{||| v_dim={1..80}}"
        "{| causal={1|bottom_right}}{|| mask={add|bool}}{||| key_lengths=1}{||| lse=1}{||| scale={0.3|-1}}"
        " layout={bhsd|bshd}" TYPE},
    {2, "attention dir=bwd n={1..2} {heads={1..3}|heads={2..6..2} kv_heads={1|2}} seq={1..140}"
        "{| kv_seq={1..200}} dim={{1..80}|8|16|64|128}{||| v_dim={1..80}}"
        "{| causal={1|bottom_right}}{||| mask={add|add dmask=1|bool}}{||| key_lengths=1}"
        "{||| scale={0.3|-1}}{|||| dlse=1}{||||| dq=0| dk=0| dv=0}{||| accumulate=1} layout={bhsd|bshd}" TYPE},
    {1, "rotary n={1..2} heads={1..5} seq={1..30} dim={2..130..2}{|| pairs={1..20}}"
        " interleaved={0|1} positions={0|1} layout={bhsd|bshd}" IN_PLACE TYPE},
    {1, "copy shape=" SHAPE " from={nchw|nhwc} to={nchw|nhwc} dtype=" ANY_TYPE
        "{| y.dtype=" ANY_TYPE "}"},
    {1, "fill shape=" SHAPE " value={0|1|-2.5|0.1|300|inf|nan} dtype=" ANY_TYPE},
    {1, "gather shape={1..50}x{1..200} indices={{1..40}|{1..4}x{1..9}} axis={0|0|1} dtype=" ANY_TYPE},
    {1, "binary fn={add|sub|mul|div|min|max|pow} shape={1..5}x{1..40}x{1..100}"
        "{| b.shape=@| a.shape=1| a.inplace=1}" TYPE},
    {1, "reduce fn={sum|mean|min|max|argmin|argmax} shape=" SHAPE ORDER " axes={-1|0|1|0x2|2x3}" TYPE},
    {1, "resize n={1..2} c={1..40} in=" IMAGE " out={{1..40}|{1..40}x{1..40}}"
        "{||| scale0={0.7|1.5|2.2}{| scale1={0.6|3}}}" SAMPLING
        "{" TYPE "|" TYPE "| dtype={u8|s8}}"},
    {1, "quantize shape=" SHAPE " output={s8|u8|s4|u4|e4m3}" QUANTIZING " dynamic={0|1}{|| saturate=0}" TYPE},
    {1, "dequantize shape=" SHAPE " dtype={s8|u8|s4|u4|e4m3|s32} output={f32|f16|bf16}" QUANTIZING},
    {1, "preprocess c={1..4} in={1..60}x{1..60} out={1..40}x{1..40}"
        "{| mean0=0.485 deviation0=0.229{| mean1=0.456 deviation1=0.224 mean2=-0.4 deviation2=2 mean3=1 deviation3=0.5}}"
        SAMPLING "{" TYPE "| dtype=u8}"},
};
/* clang-format on */

static bool starts_with_word(const char *line, const char *word, size_t length) {
    return !strncasecmp(line, word, length) && line[length] == ' ';
}

bool is_chosen(const options *o, const char *line) {
    for (const char *name = o->only; name; name = strchr(name, ',') ? strchr(name, ',') + 1 : NULL)
        if (starts_with_word(line, name, strcspn(name, ",")))
            return true;
    return !o->only;
}

bool check_chosen(const options *o) {
    for (const char *name = o->only; name;
         name = strchr(name, ',') ? strchr(name, ',') + 1 : NULL) {
        char all[LABEL_SIZE] = "";
        bool known = false;
        for (int i = 0; i < LENGTH(families); i++) {
            const char *pattern = families[i].pattern;
            known |= starts_with_word(pattern, name, strcspn(name, ","));
            if (i == 0 ||
                !starts_with_word(families[i - 1].pattern, pattern, strcspn(pattern, " ")))
                APPEND(all, "%s%.*s", i ? ", " : "", (int)strcspn(pattern, " "), pattern);
        }
        if (!known)
            return FAILED("--only (%.*s) must name some of %s", (int)strcspn(name, ","), name, all);
    }
    return true;
}

static const char *draw_family(const options *o, uint64_t *seed) {
    const char *drawn = NULL;
    uint64_t total = 0;
    for (int i = 0; i < LENGTH(families); i++)
        if (is_chosen(o, families[i].pattern) &&
            next_random(seed) % (total += families[i].weight) < (uint64_t)families[i].weight)
            drawn = families[i].pattern;
    return drawn;
}

/* Leaves room between the rows of one tensor, reverses or broadcasts an axis of it, or misaligns
 * it.
 */
static void disturb_layout(ops_case *c, uint64_t *seed, char line[OPS_LINE_SIZE]) {
    enum { PAD, REVERSE, BROADCAST, MISALIGN, WAYS = 11 };
    int count = 1;
    while (ops_case_operand(c, count))
        count++;
    const ops_operand *operand = ops_case_operand(c, (int)(next_random(seed) % (uint64_t)count));
    ops_tensor *t = operand->tensor;
    int way = (int)(next_random(seed) % WAYS),
        axis = t->rank ? (int)(next_random(seed) % t->rank) : 0;
    for (int other = 0, least = (int)t->strides[axis]; way == PAD && other < t->rank; other++)
        t->strides[other] *= t->strides[other] >= least ? 2 : 1;
    t->strides[axis] *= way == REVERSE ? -1 : way == BROADCAST ? 0 : 1;
    ops_case_format(c, line);
    if (way == MISALIGN && operand->same_as < 0)
        append_text(line, OPS_LINE_SIZE, " %s.offset=1", operand->name);
}

/* Gives the canonical form of a line that is valid and small. */
static bool accept(char line[OPS_LINE_SIZE], uint64_t *disturbing_seed) {
    ops_case *c;
    if (ops_case_parse(line, &c) != OPS_OK)
        return false;
    double effort = is_attention(c) ? ATTENTION_EFFORT : 1;
    bool small = effort * ops_case_flops(c) <= MOST_FLOPS && instance_bytes(c) <= MOST_BYTES;
    ops_case_format(c, line);
    if (disturbing_seed)
        disturb_layout(c, disturbing_seed, line);
    ops_case_destroy(c);
    return small;
}

void visit_random(const options *o, int64_t count, uint64_t seed, job_visitor visit, void *state) {
    for (int64_t i = 0; i < count; i++) {
        const char *pattern = draw_family(o, &seed);
        char line[OPS_LINE_SIZE];
        do
            expand_pattern(pattern, &(chooser){.seed = &seed}, line);
        while (!accept(line, &seed) || !accept(line, NULL));
        job j = job_for(o, line, "");
        visit(state, &j);
    }
}
