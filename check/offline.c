#include "check/offline.h"

#include "check/data.h"
#include "check/examine.h"
#include "check/npy.h"
#include "check/report.h"
#include "check/text.h"
#include "check/trial.h"
#include "harness/case_list.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A path that is too long for this is too long for the system, which then says so. */
typedef struct path {
    char text[2 * PATH_MAX];
} path;

static path path_in(const char *folder, const char *name, const char *ending) {
    path p = {""};
    APPEND(p.text, "%s%s%s%s", folder, *folder ? "/" : "", name, ending);
    return p;
}

static path manifest_path(const char *folder) {
    return path_in(folder, "manifest", ".json");
}

static const char *input_ending(const ops_operand *operand) {
    return operand->role == OPS_ROLE_UPDATED ? ".initial.npy" : ".npy";
}

static bool open_context(const options *o, ops_device device, ops_context **context) {
    ops_context_options settings = ops_context_defaults();
    settings.device = device;
    settings.threads = o->threads;
    return succeeded(NULL, ops_context_create(&settings, context));
}

static json_t *describe_file(const ops_operand *operand, const char *ending) {
    const ops_tensor *t = operand->tensor;
    json_t *shape = json_array();
    for (int axis = 0; axis < t->rank; axis++)
        json_array_append_new(shape, json_integer(t->shape[axis]));
    return json_pack("{ss+ so ss ss}", "file", operand->name, ending, "shape", shape, "dtype",
                     ops_dtype_name(t->dtype), "numpy_dtype", npy_type_name(t->dtype));
}

static bool write_manifest(const char *folder, const ops_case *c, const job *j, data_set set) {
    json_t *inputs = json_object(), *outputs = json_object();
    EACH_OPERAND (i, operand, c) {
        if (operand->role != OPS_ROLE_OUTPUT)
            json_object_set_new(inputs, operand->name,
                                describe_file(operand, input_ending(operand)));
        if (operand->role != OPS_ROLE_INPUT)
            json_object_set_new(outputs, operand->name, describe_file(operand, ".npy"));
    }
    json_t *manifest =
        json_pack("{ss ss sI sb so so}", "case", j->line, "data", set_names[set], "seed",
                  (json_int_t)j->seed, "exact", j->exact, "inputs", inputs, "outputs", outputs);
    path file = manifest_path(folder);
    bool written = json_dump_file(manifest, file.text, JSON_INDENT(2)) == 0;
    json_decref(manifest);
    return written || FAILED("%s: %s", file.text, strerror(errno));
}

static bool make_folders(const char *folder) {
    path p = path_in("", folder, "/");
    for (char *slash = strchr(p.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(p.text, 0777) != 0 && errno != EEXIST)
            return FAILED("%s: %s", p.text, strerror(errno));
        *slash = '/';
    }
    return true;
}

static bool write_set(const char *root, workload *w, const job *j, data_set set) {
    path folder = path_in(root, set_names[set], "");
    if (!fill_set(&w->before, set, j) || !workload_load(w) ||
        !succeeded(w->context, workload_run(w)) || !make_folders(folder.text))
        return false;
    EACH_OPERAND (i, operand, w->before.call) {
        const char *name = operand->name;
        if (operand->role != OPS_ROLE_OUTPUT &&
            !npy_write(path_in(folder.text, name, input_ending(operand)).text, operand->tensor))
            return false;
        if (operand->role != OPS_ROLE_INPUT &&
            !npy_write(path_in(folder.text, name, ".expected.npy").text,
                       ops_case_operand(w->live.call, i)->tensor))
            return false;
    }
    return write_manifest(folder.text, w->before.call, j, set) && puts(folder.text) >= 0;
}

static bool holds_set(const char *root, data_set set) {
    return access(path_in(root, set_names[set], "").text, F_OK) == 0;
}

static bool write_sets(const options *o, const char *line, const char *root) {
    job j = job_for(o, line, "");
    j.sets &= ~(1U << SET_END | 1U << SET_START); /* files have no edges to guard */
    if (!j.sets)
        return FAILED("--data names no set that gen writes");
    for (data_set set = 0; set < DATA_SETS; set++)
        if (holds_set(root, set))
            return FAILED("%s already holds %s/, which may have your results; name a new folder",
                          root, set_names[set]);
    ops_case *model = NULL;
    ops_context *context = NULL;
    workload w = {0};
    bool fine = succeeded(NULL, ops_case_parse(line, &model)) && fits_in_memory(model) &&
                open_context(o, OPS_DEVICE_REFERENCE, &context) &&
                workload_create(&w, context, model, PLACE_ON_HOST);
    for (data_set set = 0; fine && set < DATA_SETS; set++)
        fine = !(j.sets >> set & 1) || !set_suits(model, set) || write_set(root, &w, &j, set);
    workload_destroy(&w);
    ops_context_destroy(context);
    ops_case_destroy(model);
    return fine;
}

bool generate_folder(const options *o) {
    if (o->argument_count != 3 || !*o->arguments[2])
        return FAILED("gen takes a case and a folder, as in: gen 'gemm m=4 n=4 k=4' vectors");
    case_list given = {0};
    bool fine = add_case_argument(&given, o->arguments[1]) &&
                (given.count == 1 || FAILED("gen takes one case, not %zu", given.count)) &&
                write_sets(o, given.cases[0].line, o->arguments[2]);
    free_case_list(&given);
    return fine;
}

/* Only the case, the data set and the rule for given values matter; the rest is for the user. */
static bool read_manifest(const char *folder, job *j, data_set *set) {
    path name = manifest_path(folder);
    FILE *file = fopen(name.text, "rb");
    if (!file)
        return FAILED("%s: %s", name.text, strerror(errno));
    char mark[3];
    if (!fread(mark, sizeof mark, 1, file) || memcmp(mark, "\xEF\xBB\xBF", sizeof mark) != 0)
        rewind(file);
    json_error_t error;
    json_t *manifest = json_loadf(file, 0, &error);
    fclose(file);
    const char *line = "", *data = "";
    json_int_t seed = 0;
    int exact = 0;
    bool fine = manifest && json_unpack_ex(manifest, &error, 0, "{ss ss s?I s?b}", "case", &line,
                                           "data", &data, "seed", &seed, "exact", &exact) == 0;
    *j = (job){.seed = (uint64_t)seed, .exact = exact};
    APPEND(j->line, "%s", line);
    APPEND(j->name, "%s", folder);
    for (*set = 0; *set < SET_GIVEN && strcmp(data, set_names[*set]) != 0;)
        ++*set;
    fine = (fine || FAILED("%s is not the UTF-8 JSON that gen wrote: %s", name.text, error.text)) &&
           (!strcmp(data, set_names[*set]) ||
            FAILED("%s: data (%.40s) must name a data set, such as random", name.text, data));
    json_decref(manifest);
    return fine;
}

static bool parse_manifest_case(const char *folder, const char *line, ops_case **model) {
    return (succeeded(NULL, ops_case_parse(line, model)) && (*model || FAILED("it has no case"))) ||
           FAILED("%s: %s", manifest_path(folder).text, failure());
}

static bool read_tensors(const char *folder, const instance *self, bool outputs) {
    EACH_OPERAND (i, operand, self->call) {
        path file = path_in(folder, operand->name, outputs ? ".npy" : input_ending(operand));
        if (operand->role != (outputs ? OPS_ROLE_INPUT : OPS_ROLE_OUTPUT) &&
            !npy_read(file.text, operand->tensor))
            return false;
    }
    return true;
}

typedef struct verified {
    job job;
    result result;
} verified;

/* What gen wrote is trouble of ours if it cannot be read; the user's results are a failure. */
static void verify_set(const options *o, ops_context *context, const char *folder, clues *found,
                       verified *v) {
    ops_case *model = NULL;
    workload w = {0};
    result *r = &v->result;
    if (!read_manifest(folder, &v->job, &r->set) ||
        !parse_manifest_case(folder, v->job.line, &model) || !fits_in_memory(model) ||
        !workload_create(&w, context, model, PLACE_ON_HOST) ||
        !read_tensors(folder, &w.before, false)) {
        v->job = (job){.line = "unknown"};
        APPEND(v->job.name, "%s", folder);
        conclude(r, OUTCOME_ERROR);
    } else if (!read_tensors(folder, &w.live, true)) {
        conclude(r, OUTCOME_FAIL);
    } else {
        enum { TF32_BITS = 11 };
        r->declared = o->numerics;
        if (!o->has_numerics && ((const ops_args *)ops_case_args(model))->math == OPS_MATH_TF32)
            r->declared.input_bits = TF32_BITS;
        examine(&(evidence){w.before.call, w.live.call, r->set, v->job.exact, r->declared,
                            o->samples, context},
                found, r);
    }
    workload_destroy(&w);
    ops_case_destroy(model);
}

bool verify_folder(const options *o, int *exit_status) {
    if (o->argument_count != 2)
        return FAILED("verify takes one folder, which gen has written");
    const char *root = o->arguments[1];
    if (access(root, F_OK) != 0)
        return FAILED("%s: %s", root, strerror(errno));
    ops_context *context;
    if (!open_context(o, OPS_DEVICE_REFERENCE, &context))
        return false;
    verified *sets = must_allocate(DATA_SETS, sizeof *sets);
    clues found = {0};
    int count = 0;
    for (data_set set = 0; set < DATA_SETS; set++)
        if (o->sets >> set & 1 && holds_set(root, set))
            verify_set(o, context, path_in(root, set_names[set], "").text, &found, &sets[count++]);
    if (!count && access(manifest_path(root).text, F_OK) == 0) /* one set's own folder */
        verify_set(o, context, root, &found, &sets[count++]);
    if (count) {
        report r;
        report_begin(&r, o->format, root);
        for (int i = 0; i < count; i++)
            report_add(&r, &(entry){&sets[i].job, &sets[i].result, .command = ""});
        *exit_status = report_end(&r);
    }
    free(sets);
    ops_context_destroy(context);
    return count || FAILED("%s holds no data sets; ops-check gen writes them", root);
}
