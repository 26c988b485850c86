#include "bench/descriptor.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DEPTH, HEIGHT, WIDTH, LONGEST_NAME = 255 };

/* Passes a key, and gives the place of its value; or null. */
static int64_t *take_key(const char **text, descriptor *d) {
    static const char *const plain_keys[PLAIN_KEYS] = {"g", "mb", "ic", "oc"};
    static const char axis_keys[] = "iokspd", axes[] = "dhw";
    for (int key = 0; key < PLAIN_KEYS; key++)
        if (!strncasecmp(*text, plain_keys[key], strlen(plain_keys[key]))) {
            *text += strlen(plain_keys[key]);
            return &d->plain[key];
        }
    const char *key = strchr(axis_keys, tolower((unsigned char)(*text)[0]));
    const char *axis = (*text)[1] ? strchr(axes, tolower((unsigned char)(*text)[1])) : NULL;
    if (!key || !axis)
        return NULL;
    *text += 2;
    return &d->axis[key - axis_keys][axis - axes];
}

bool parse_descriptor(const char *text, descriptor *d) {
    *d = (descriptor){.plain = {1, 2, ABSENT, ABSENT}};
    for (int i = 0; i < AXIS_KEYS * OPS_MAX_SPATIAL; i++)
        d->axis[i / OPS_MAX_SPATIAL][i % OPS_MAX_SPATIAL] = ABSENT;
    for (const char *at = text; *(at += strspn(at, "_"));) {
        if (tolower((unsigned char)*at) == 'n') {
            d->name = at + 1;
            break;
        }
        const char *pair = at;
        int64_t *value = take_key(&at, d);
        if (!value || !take_number(&at, tolower((unsigned char)*pair) == 'p', value))
            return FAILED("expected a key and a number, such as ic64, at \"%.40s\"", pair);
    }
    return d->plain[IN_CHANNELS] != ABSENT || FAILED("the descriptor lacks ic");
}

static bool has_axis(const descriptor *d, int axis) {
    for (int key = 0; key < AXIS_KEYS; key++)
        if (d->axis[key][axis] != ABSENT)
            return true;
    return false;
}

/* Gives the first axis in use. If it is the only one, the later ones are copies of it. */
static int spread_axes(descriptor *d) {
    int first = has_axis(d, DEPTH) ? DEPTH : has_axis(d, HEIGHT) ? HEIGHT : WIDTH;
    for (int axis = first + 1; axis <= WIDTH; axis++)
        if (has_axis(d, axis))
            return first;
    for (int axis = first + 1; axis <= WIDTH; axis++)
        for (int key = 0; key < AXIS_KEYS; key++)
            d->axis[key][axis] = d->axis[key][first];
    return first;
}

/* Fills in an axis, with dilation counted from 1 as in libops. */
static bool complete_axis(descriptor *d, int axis, bool transposed, int64_t *pad_after) {
    int64_t in = d->axis[IN][axis], out = d->axis[OUT][axis], kernel = d->axis[KERNEL][axis];
    int64_t *stride = &d->axis[STRIDE][axis], *pad = &d->axis[PAD][axis];
    int64_t *dilation = &d->axis[DILATION][axis];
    *stride = *stride == ABSENT ? 1 : *stride;
    *dilation = *dilation == ABSENT ? 1 : *dilation + 1;
    char letter = "dhw"[axis];
    if (in == ABSENT || kernel == ABSENT || *stride == 0 || (transposed && out == ABSENT))
        return FAILED("the descriptor needs i%c, k%c and a stride above 0", letter, letter);
    int64_t span = (kernel - 1) * *dilation + 1;
    if (out == ABSENT) {
        *pad = *pad == ABSENT ? 0 : *pad;
        out = (in - span + 2 * *pad) / *stride + 1;
    }
    int64_t pads = transposed ? (in - 1) * *stride - out + span : (out - 1) * *stride - in + span;
    *pad = *pad == ABSENT ? pads / 2 : *pad;
    *pad_after = pads - *pad;
    return true;
}

bool put_window(translation *t, const char *operator_name, descriptor d, bool transposed) {
    int first = spread_axes(&d), axes = OPS_MAX_SPATIAL - first;
    int64_t pad_after[OPS_MAX_SPATIAL];
    for (int axis = first; axis <= WIDTH; axis++)
        if (!complete_axis(&d, axis, transposed, &pad_after[axis]))
            return false;
    put_word(t, "%s n=%" PRId64 " c=%" PRId64, operator_name, d.plain[BATCH], d.plain[IN_CHANNELS]);
    if (!strcmp(operator_name, "conv")) {
        if (d.plain[OUT_CHANNELS] == ABSENT)
            return FAILED("the descriptor lacks oc; is it a pooling problem?");
        put_word(t, "k=%" PRId64 " groups=%" PRId64 " transposed=%d", d.plain[OUT_CHANNELS],
                 d.plain[GROUPS] ? d.plain[GROUPS] : 1, transposed);
    } else if (d.plain[OUT_CHANNELS] != ABSENT) {
        return FAILED("the descriptor has oc; is it a convolution?");
    } else {
        /* Pooling cannot crop, and need not: a rest that is shorter than a stride has no window. */
        for (int axis = first; axis <= WIDTH; axis++)
            if (pad_after[axis] < 0 && -pad_after[axis] < d.axis[STRIDE][axis])
                pad_after[axis] = 0;
    }
    put_sizes(t, "in", axes, d.axis[IN] + first);
    put_sizes(t, "kernel", axes, d.axis[KERNEL] + first);
    put_sizes(t, "stride", axes, d.axis[STRIDE] + first);
    put_sizes(t, "dilation", axes, d.axis[DILATION] + first);
    put_sizes(t, "pad", axes, d.axis[PAD] + first);
    put_sizes(t, "pad_after", axes, pad_after + first);
    return true;
}

bool take_dims(const char **text, dims *d) {
    for (d->rank = 0; d->rank < OPS_MAX_RANK && take_number(text, false, &d->at[d->rank++]);
         ++*text)
        if (tolower((unsigned char)**text) != 'x')
            return true;
    return false;
}

/* Older logs give the result's shape too. */
static bool take_factors(const char **text, dims *a, dims *b) {
    dims result;
    if (!take_dims(text, a) || *(*text)++ != ':' || !take_dims(text, b))
        return false;
    if (**text == ':' && (++*text, !take_dims(text, &result)))
        return false;
    *text += strspn(*text, "_");
    return (!**text || tolower((unsigned char)**text) == 'n') && a->rank >= 2 && a->rank == b->rank;
}

bool put_matmul(translation *t, const char *text, dims shapes[3], const char **name) {
    dims *a = &shapes[0], *b = &shapes[1], *y = &shapes[2];
    const char *rest = text;
    if (!take_factors(&rest, a, b))
        return FAILED("expected MxK:KxN, with any batch sizes before each, not \"%.80s\"", text);
    int batch_axes = a->rank - 2;
    if (a->at[batch_axes + 1] != b->at[batch_axes])
        return FAILED("the two values of K in \"%.80s\" differ", text);
    *name = *rest ? rest + 1 : NULL;
    *y = *a;
    y->at[batch_axes + 1] = b->at[batch_axes + 1];
    for (int axis = 0; axis < batch_axes; axis++)
        y->at[axis] = a->at[axis] == 1 ? b->at[axis] : a->at[axis];
    put_word(t, "gemm m=%" PRId64 " n=%" PRId64 " k=%" PRId64, y->at[batch_axes],
             y->at[batch_axes + 1], b->at[batch_axes]);
    if (batch_axes > 0)
        put_sizes(t, "batch", batch_axes, y->at);
    for (int i = 0; i < 2; i++)
        if (memcmp(shapes[i].at, y->at, (size_t)batch_axes * sizeof *y->at) != 0)
            put_sizes(t, i ? "b.shape" : "a.shape", a->rank, shapes[i].at);
    return true;
}

void put_name(translation *t, const char *name) {
    if (!name)
        return;
    char bare[OPS_LINE_SIZE], quoted[2 * sizeof bare + 3];
    size_t length = 0;
    for (; *name && length < sizeof bare - 1; name++)
        if (*name != '"')
            bare[length++] = *name;
    bare[length] = '\0';
    char *star = strrchr(bare, '*');
    if (star && star[1] && !star[1 + strspn(star + 1, "0123456789")]) {
        put_word(t, "count=%s", star + 1);
        *star = '\0';
    }
    if (strlen(bare) > LONGEST_NAME) {
        bare[LONGEST_NAME] = '\0';
        put_change(t, "the name is cut to %d bytes", LONGEST_NAME);
    }
    put_word(t, "name=%s", quote_value(bare, quoted));
}
