/* MIOpenDriver commands, alone or as MIOPEN_ENABLE_LOGGING_CMD prints them. */
#include "bench/foreign.h"
#include "harness/lines.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* The flags of each axis come as depth, height and width. */
enum {
    IN = 0,
    KERNEL = 3,
    STRIDE = 6,
    PAD = 9,
    DILATION = 12,
    OUTPUT_PAD = 15,
    BATCH = 18,
    IN_CHANNELS,
    OUT_CHANNELS,
    GROUPS,
    AXES,
    DIRECTIONS,
    BIAS,
    NUMBERS,
    MODE = NUMBERS,
    PAD_MODE,
    IN_LAYOUT,
    FILTER_LAYOUT,
    OUT_LAYOUT,
    MEANINGFUL /* the rest only steer the driver */
};

// clang-format off
static const struct flag {
    const char *name;
    char letter;
    const char *fallback;
} flags[] = {
    {"in_d", '!', "32"}, {"in_h", 'H', "32"}, {"in_w", 'W', "32"},
    {"fil_d", '@', "3"}, {"fil_h", 'y', "3"}, {"fil_w", 'x', "3"},
    {"conv_stride_d", '#', "1"}, {"conv_stride_h", 'u', "1"}, {"conv_stride_w", 'v', "1"},
    {"pad_d", '$', "0"}, {"pad_h", 'p', "0"}, {"pad_w", 'q', "0"},
    {"dilation_d", '^', "1"}, {"dilation_h", 'l', "1"}, {"dilation_w", 'j', "1"},
    {"trans_output_pad_d", '%', "0"}, {"trans_output_pad_h", 'Y', "0"},
    {"trans_output_pad_w", 'X', "0"},
    {"batchsize", 'n', "100"}, {"in_channels", 'c', "3"}, {"out_channels", 'k', "32"},
    {"group_count", 'g', "1"}, {"spatial_dim", '_', "2"}, {"forw", 'F', "0"}, {"bias", 'b', "0"},
    {"mode", 'm', "conv"}, {"pad_mode", 'z', "default"},
    {"in_layout", 'I', ""}, {"fil_layout", 'f', ""}, {"out_layout", 'O', ""},
    {"time", 't'}, {"verify", 'V'}, {"iter", 'i'}, {"wall", 'w'}, {"search", 's'},
    {"solution", 'S'}, {"printconv", 'P'}, {"verification_cache", 'C'},
};
// clang-format on

typedef struct command {
    const char *text[MEANINGFUL];
    int64_t number[NUMBERS];
} command;

static int find_flag(const char *word) {
    for (int i = 0; i < (int)(sizeof flags / sizeof *flags); i++)
        if (word[1] == '-' ? !strcasecmp(word + 2, flags[i].name)
                           : word[1] == flags[i].letter && !word[2])
            return i;
    return -1;
}

static bool read_flags(char *rest, command *c, translation *t) {
    for (int i = 0; i < MEANINGFUL; i++)
        c->text[i] = flags[i].fallback;
    for (const char *word; (word = take_word(&rest));) {
        const char *value = take_word(&rest);
        if (*word != '-' || !value)
            return FAILED("expected a flag and its value at \"%.40s\"", word);
        int flag = find_flag(word);
        if (flag < 0)
            put_obstacle(t, "the flag %.40s has no translation", word);
        else if (flag < MEANINGFUL)
            c->text[flag] = value;
    }
    for (int i = 0; i < NUMBERS; i++) {
        const char *text = c->text[i];
        if (!take_number(&text, false, &c->number[i]) || *text)
            return FAILED("--%s (%.40s) must be a whole number", flags[i].name, c->text[i]);
    }
    if (c->number[AXES] != 2 && c->number[AXES] != 3)
        return FAILED("--spatial_dim (%s) must be 2 or 3", c->text[AXES]);
    return c->number[DIRECTIONS] < 8 || FAILED("--forw (%s) must be 0 to 7", c->text[DIRECTIONS]);
}

static const char *layout_of(const char *name) {
    if (!*name || !strcasecmp(name, "NCHW") || !strcasecmp(name, "NCDHW"))
        return "nchw";
    return !strcasecmp(name, "NHWC") || !strcasecmp(name, "NDHWC") ? "nhwc" : NULL;
}

static void put_layout(translation *t, const command *c) {
    const char *layout = layout_of(c->text[IN_LAYOUT]);
    for (int i = IN_LAYOUT; i <= OUT_LAYOUT; i++)
        if (!layout_of(c->text[i]))
            put_obstacle(t, "the layout %.40s has no strides", c->text[i]);
        else if (layout && strcmp(layout, layout_of(c->text[i])) != 0)
            put_change(t, "all tensors take the input's layout, %s", layout);
    put_word(t, "layout=%s", layout ? layout : "");
}

static void put_convolution(translation *t, const command *c) {
    static const char *const keys[] = {"in", "kernel", "stride", "pad", "dilation", "output_pad"};
    const int64_t *n = c->number;
    bool transposed = !strcasecmp(c->text[MODE], "trans");
    put_word(t, "n=%" PRId64 " c=%" PRId64 " k=%" PRId64 " groups=%" PRId64 " transposed=%d",
             n[BATCH], n[IN_CHANNELS], n[OUT_CHANNELS], n[GROUPS], transposed);
    for (int first = IN; first <= (transposed ? OUTPUT_PAD : DILATION); first += OPS_MAX_SPATIAL)
        put_sizes(t, keys[first / OPS_MAX_SPATIAL], (int)n[AXES],
                  n + first + OPS_MAX_SPATIAL - n[AXES]);
    put_layout(t, c);
    if (!transposed && strcasecmp(c->text[MODE], "conv") != 0)
        put_obstacle(t, "--mode %.40s has no translation", c->text[MODE]);
    if (strcasecmp(c->text[PAD_MODE], "default") != 0)
        put_obstacle(t, "--pad_mode %.40s has no translation", c->text[PAD_MODE]);
}

static const char *type_keys(const char *verb) {
    static const char *const verbs[][2] = {{"conv", ""},
                                           {"convfp16", "dtype=f16"},
                                           {"convbfp16", "dtype=bf16"},
                                           {"convint8", "dtype=s8 y.dtype=s32"}};
    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++)
        if (!strcasecmp(verb, verbs[i][0]))
            return verbs[i][1];
    return NULL;
}

/* Each direction that a command asks for is a problem. */
static bool read_convolution(importer *im, const char *types, char *rest) {
    static const char *const directions[] = {"fwd", "bwd_data", "bwd_weights"};
    command c;
    translation shared = {0};
    put_word(&shared, "conv %s", types);
    if (!read_flags(rest, &c, &shared))
        return false;
    put_convolution(&shared, &c);
    for (int bit = 0; bit < 3; bit++) {
        if (c.number[DIRECTIONS] && !(c.number[DIRECTIONS] >> bit & 1))
            continue;
        translation t = shared;
        put_word(&t, "dir=%s%s", directions[bit], c.number[BIAS] && bit != 1 ? " bias=1" : "");
        finish_translation(im, &t);
    }
    return true;
}

static bool visit_line(void *state, const char *line, const char *place) {
    importer *im = state;
    char copy[LONGEST_LINE], *rest = copy;
    snprintf(copy, sizeof copy, "%s", line);
    im->place = place;
    const char *verb = take_word(&rest);
    if (!verb)
        return true;
    if (!type_keys(verb)) {
        while (verb && !strcasestr(verb, "MIOpenDriver"))
            verb = take_word(&rest);
        verb = verb ? take_word(&rest) : NULL;
    }
    if (verb && type_keys(verb))
        return read_convolution(im, type_keys(verb), rest);
    translation t = {0};
    if (verb)
        put_obstacle(&t, "of MIOpenDriver's commands only conv is read, not %.40s", verb);
    else
        put_obstacle(&t, "it is no MIOpenDriver command");
    finish_translation(im, &t);
    return true;
}

bool read_miopen(importer *im, const char *path) {
    return read_lines(path, visit_line, im);
}
