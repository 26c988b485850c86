#include "tune/key.h"

#include "core/packed.h"
#include "tune/cache_file.h"
#include "tune/trial.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { MODEL_SIZE = 160 };

static char host_model[MODEL_SIZE];

/* x86 has a name and, since clouds give many generations one name, numbers; Arm has numbers. */
static void read_host_model(void) {
    static const char *const fields[] = {"model name", "cpu family", "model", "CPU implementer",
                                         "CPU part"};
    char line[256], values[COUNT_OF(fields)][sizeof line] = {""};
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof line, file) && *line != '\n') {
        char *value = line;
        squeeze_blanks(strsep(&value, ":"));
        for (int i = 0; value && i < COUNT_OF(fields); i++)
            if (!strcmp(line, fields[i]))
                snprintf(values[i], sizeof values[i], "%s", value);
    }
    if (file)
        fclose(file);
    for (int i = 0; i < COUNT_OF(fields); i++) {
        size_t used = strlen(host_model);
        squeeze_blanks(values[i]);
        if (*values[i])
            snprintf(host_model + used, sizeof host_model - used, "%s%.64s", used ? ", " : "",
                     values[i]);
    }
}

static const char *model_of(ops_context *context) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const instruments *own = context->device->instruments;
    if (!own) {
        pthread_once(&once, read_host_model);
        return host_model;
    }
    if (!*context->model)
        own->name_model(context, context->model, sizeof context->model);
    return context->model;
}

ops_status write_tuning_key(ops_context *context, const call *c, plan_purpose purpose,
                            char key[CHOICE_LINE_SIZE]) {
    ops_case draft;
    TRY(draft_for_tuning(context, c, purpose, &draft));
    ops_case_format(&draft, key);

    char threads[32] = "", limit[32] = "", format[96] = "";
    if (!context->device->instruments)
        snprintf(threads, sizeof threads, " threads=%d", context->machine.threads);
    if (context->options.workspace_limit != SIZE_MAX)
        snprintf(limit, sizeof limit, " limit=%zu", context->options.workspace_limit);
    if (c->packed && purpose == PLAN_TO_RUN) {
        weight_format f = c->packed->format;
        snprintf(format, sizeof format, " format=\"%s:%d\"", f.layout ? f.layout->name : "plain",
                 f.variant);
    }
    size_t used = strlen(key);
    snprintf(key + used, CHOICE_LINE_SIZE - used, " # device=\"%s\" isa=%s%s%s%s",
             model_of(context), context->machine.isa_name, threads, limit, format);
    return OPS_OK;
}
