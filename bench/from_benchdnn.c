/* benchdnn's batch files: descriptors, and options that hold for all later ones. */
#include "bench/descriptor.h"
#include "harness/lines.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { DIRECTION, TYPE, ALGORITHM, LAYOUT, SETTINGS, MAX_NESTING = 16 };

/* An option's value, and the keys that stand for it. */
static const struct meaning {
    const char *driver; /* null: any */
    const char *option;
    int setting;
    const char *keys;
} meanings[] = {
    {"conv", "--dir=FWD_B", DIRECTION, "bias=1"},
    {NULL, "--dir=FWD_D", DIRECTION, ""},
    {NULL, "--dir=FWD_I", DIRECTION, ""},
    {"conv", "--dir=BWD_D", DIRECTION, "dir=bwd_data"},
    {"conv", "--dir=BWD_W", DIRECTION, "dir=bwd_weights"},
    {"conv", "--dir=BWD_WB", DIRECTION, "dir=bwd_weights bias=1"},
    {"pool", "--dir=BWD_D", DIRECTION, "dir=bwd"},
    {NULL, "--dt=f32", TYPE, ""},
    {NULL, "--dt=f16", TYPE, "dtype=f16"},
    {NULL, "--dt=bf16", TYPE, "dtype=bf16"},
    {"conv", "--alg=direct", ALGORITHM, ""},
    {"conv", "--alg=auto", ALGORITHM, ""},
    {"pool", "--alg=max", ALGORITHM, "mode=max"},
    {"pool", "--alg=avg_np", ALGORITHM, "mode=avg"},
    {"pool", "--alg=avg_p", ALGORITHM, "mode=avg count_pad=1"},
    {"pool", "--tag=abx", LAYOUT, "layout=nchw"},
    {"pool", "--tag=axb", LAYOUT, ""},
};

typedef struct batch_reader {
    importer *importer;
    const char *path;
    int nesting;
    const char *keys[SETTINGS];
    int64_t batch;                  /* 0: each descriptor's own */
    char unknown[OPS_MESSAGE_SIZE]; /* an option in force that has no meaning here */
} batch_reader;

static void reset(batch_reader *r) {
    const char *driver = r->importer->driver;
    r->keys[DIRECTION] = strcmp(driver, "conv") ? "" : "bias=1";
    r->keys[ALGORITHM] = strcmp(driver, "pool") ? "" : "mode=max";
    r->keys[TYPE] = r->keys[LAYOUT] = "";
    r->batch = 0;
    *r->unknown = '\0';
}

static bool visit_line(void *state, const char *line, const char *place);

/* Another batch file is named from the folder of this one. */
static bool include_batch(batch_reader *r, const char *name) {
    char folder[PATH_MAX], path[2 * PATH_MAX];
    snprintf(folder, sizeof folder, "%s", r->path);
    snprintf(path, sizeof path, "%s/%s", *name == '/' ? "" : dirname(folder), name);
    if (r->nesting == MAX_NESTING)
        return FAILED("--batch files include each other more than %d deep", MAX_NESTING);
    const char *outer_path = r->path, *outer_place = r->importer->place;
    r->path = path, r->nesting++;
    bool fine = read_lines(path, visit_line, r);
    r->path = outer_path, r->importer->place = outer_place, r->nesting--;
    return fine;
}

static bool read_option(batch_reader *r, const char *option) {
    const char *driver = r->importer->driver, *value = option + strcspn(option, "=");
    value += *value == '=';
    int64_t batch;
    if (!strncasecmp(option, "--batch=", strlen("--batch=")))
        return include_batch(r, value);
    if (!strcasecmp(option, "--reset") || !strcasecmp(option + 2, driver)) {
        reset(r);
        return true;
    }
    if (!strncasecmp(option, "--mb=", strlen("--mb=")) && take_number(&value, false, &batch) &&
        !*value) {
        r->batch = batch;
        return true;
    }
    for (const struct meaning *m = meanings; m < meanings + sizeof meanings / sizeof *m; m++)
        if ((!m->driver || !strcmp(m->driver, driver)) && !strcasecmp(m->option, option)) {
            r->keys[m->setting] = m->keys;
            return true;
        }
    snprintf(r->unknown, sizeof r->unknown, "%s", option);
    return true;
}

static bool read_problem(const batch_reader *r, const char *text) {
    translation t = {0};
    descriptor d;
    dims shapes[3];
    if (!strcmp(r->importer->driver, "matmul")) {
        if (!put_matmul(&t, text, shapes, &d.name))
            return false;
    } else {
        if (!parse_descriptor(text, &d))
            return false;
        d.plain[BATCH] = r->batch ? r->batch : d.plain[BATCH];
        if (!put_window(&t, r->importer->driver, d, false))
            return false;
    }
    for (int setting = 0; setting < SETTINGS; setting++)
        put_word(&t, "%s", r->keys[setting]);
    put_name(&t, d.name);
    if (*r->unknown)
        put_obstacle(&t, "the option %.200s has no translation", r->unknown);
    finish_translation(r->importer, &t);
    return true;
}

static bool visit_line(void *state, const char *line, const char *place) {
    batch_reader *r = state;
    char copy[LONGEST_LINE], *rest = copy;
    snprintf(copy, sizeof copy, "%s", line);
    r->importer->place = place;
    for (const char *word; (word = take_word(&rest));)
        if (strcmp(word, "\\") != 0 &&
            !(strncmp(word, "--", 2) ? read_problem(r, word) : read_option(r, word)))
            return false;
    return true;
}

bool read_benchdnn(importer *im, const char *path) {
    batch_reader r = {im, path};
    reset(&r);
    return read_lines(path, visit_line, &r);
}
