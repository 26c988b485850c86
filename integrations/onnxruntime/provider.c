/* What ONNX Runtime sees: the library's two entry points, a factory, and a provider for each
 * session. The way of a model through the other files:
 *
 *     once                claim.c -> import.c -> fusion/
 *     for each shape      plan.c -> operators/ -> rows.c -> chain.c -> arena.c
 *     for each run        program.c, runner.c */
#include "claim.h"
#include "program.h"

#include <stdlib.h>

#define EXPORTED __attribute__((visibility("default")))

/* ONNX Runtime files the provider's options under this. */
static const char option_prefix[] = "ep.libopsexecutionprovider.";

typedef struct provider {
    OrtEp ep;
    session session;
} provider;

static const char *provider_name(const OrtEp *ep) {
    (void)ep;
    return PROVIDER_NAME;
}

static OrtStatus *get_capability(OrtEp *ep, const OrtGraph *model, OrtEpGraphSupportInfo *support) {
    (void)ep;
    return claim_nodes(model, support);
}

static void release_programs(OrtEp *ep, OrtNodeComputeInfo **programs, size_t count) {
    (void)ep;
    for (size_t i = 0; i < count; i++) {
        free_program(programs[i]);
        programs[i] = NULL;
    }
}

static OrtStatus *compile(OrtEp *ep, const OrtGraph **groups, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **programs, OrtNode **context_nodes) {
    (void)context_nodes;
    for (size_t i = 0; i < count; i++) {
        OrtStatus *status =
            compile_program(&((provider *)ep)->session, groups[i], fused[i], &programs[i]);
        if (status) {
            release_programs(ep, programs, i);
            return status;
        }
    }
    return NULL;
}

static void set_option(settings *chosen, const char *name, const char *text) {
    if (equal(name, "threads")) {
        char *end;
        long threads = strtol(text, &end, 10);
        REQUIRE(end > text && !*end && threads >= 0 && threads <= OPS_MAX_THREADS,
                "threads (%s) must be a number from 0 to %d", text, OPS_MAX_THREADS);
        chosen->threads = (int)threads;
    } else if (equal(name, "math")) {
        REQUIRE(equal(text, "default") || equal(text, "strict"),
                "math (%s) must be default or strict", text);
        chosen->math = equal(text, "strict") ? OPS_MATH_STRICT : OPS_MATH_DEFAULT;
    } else if (equal(name, "reproducible")) {
        REQUIRE(equal(text, "0") || equal(text, "1"), "reproducible (%s) must be 0 or 1", text);
        chosen->reproducible = equal(text, "1");
    } else {
        fail("the option '%s' must be one of threads, math and reproducible", name);
    }
}

typedef struct creation {
    const OrtSessionOptions *options;
    OrtKeyValuePairs *entries;
    OrtEp **result;
} creation;

static void create(void *state) {
    creation *c = state;
    const char *const *keys, *const *texts;
    size_t count, prefix = strlen(option_prefix);
    settings chosen = {0};
    ORT(GetSessionOptionsConfigEntries, c->options, &c->entries);
    ort->GetKeyValuePairs(c->entries, &keys, &texts, &count);
    for (size_t i = 0; i < count; i++)
        if (strncmp(keys[i], option_prefix, prefix) == 0)
            set_option(&chosen, keys[i] + prefix, texts[i]);

    provider *made = allocate(sizeof *made);
    *made = (provider){{.ort_version_supported = API_VERSION,
                        .GetName = provider_name,
                        .GetCapability = get_capability,
                        .Compile = compile,
                        .ReleaseNodeComputeInfos = release_programs},
                       {chosen, PTHREAD_MUTEX_INITIALIZER}};
    *c->result = &made->ep;
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                                  const OrtKeyValuePairs *const *metadata, size_t device_count,
                                  const OrtSessionOptions *options, const OrtLogger *logger,
                                  OrtEp **ep) {
    (void)factory, (void)devices, (void)metadata, (void)device_count, (void)logger;
    creation c = {options, .result = ep};
    OrtStatus *status = attempt(create, &c);
    if (c.entries)
        ort->ReleaseKeyValuePairs(c.entries);
    return status;
}

static void release_provider(OrtEpFactory *factory, OrtEp *ep) {
    (void)factory;
    free_runners(&((provider *)ep)->session);
    free(ep);
}

static OrtStatus *supported_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                                    size_t device_count, OrtEpDevice **supported, size_t room,
                                    size_t *count) {
    *count = 0;
    for (size_t i = 0; i < device_count && room > 0; i++)
        if (ort->HardwareDevice_Type(devices[i]) == OrtHardwareDeviceType_CPU) {
            *count = 1;
            return ort->GetEpApi()->CreateEpDevice(factory, devices[i], NULL, NULL, supported);
        }
    return NULL;
}

static const char *factory_name(const OrtEpFactory *factory) {
    (void)factory;
    return PROVIDER_NAME;
}

static const char *vendor(const OrtEpFactory *factory) {
    (void)factory;
    return "libops";
}

static uint32_t vendor_id(const OrtEpFactory *factory) {
    (void)factory;
    return 0;
}

static const char *version(const OrtEpFactory *factory) {
    (void)factory;
    return ops_version();
}

/* Tensors stay in ONNX Runtime's host memory, so there are no transfers and no streams. */
static OrtStatus *no_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer) {
    (void)factory;
    *transfer = NULL;
    return NULL;
}

static bool no_streams(const OrtEpFactory *factory) {
    (void)factory;
    return false;
}

static OrtEpFactory the_factory = {
    .ort_version_supported = API_VERSION,
    .GetName = factory_name,
    .GetVendor = vendor,
    .GetVendorId = vendor_id,
    .GetVersion = version,
    .GetSupportedDevices = supported_devices,
    .CreateEp = create_provider,
    .ReleaseEp = release_provider,
    .CreateDataTransfer = no_transfer,
    .IsStreamAware = no_streams,
};

EXPORTED OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base,
                                      const OrtLogger *logger, OrtEpFactory **factories,
                                      size_t room, size_t *count);
EXPORTED OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);

OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t room, size_t *count) {
    (void)name, (void)logger;
    ort = base->GetApi(API_VERSION);
    if (!ort)
        return base->GetApi(1)->CreateStatus(ORT_FAIL, "libops needs ONNX Runtime 1.23 or later");
    *count = room > 0;
    if (*count)
        factories[0] = &the_factory;
    return NULL;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    (void)factory;
    return NULL;
}
