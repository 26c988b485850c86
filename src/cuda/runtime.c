#include "cuda/runtime.h"

#include <inttypes.h>

enum { DEFAULT_CLUSTER = 8 }; /* the most blocks that a cluster may have without asking */

static ops_status status_of(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation: return OPS_OUT_OF_MEMORY;
    case cudaErrorNoDevice:
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorNoKernelImageForDevice: return OPS_UNSUPPORTED;
    default: return OPS_DEVICE_ERROR;
    }
}

ops_status cuda_status(const char *doing, cudaError_t error) {
    if (error == cudaSuccess)
        return OPS_OK;
    (void)cudaGetLastError(); /* or a later call would report it again */
    return FAIL(status_of(error), "%s: %s (%s)", doing, cudaGetErrorString(error),
                cudaGetErrorName(error));
}

/* Without asking, a block has 48 KB less the kernel's static shared memory. The limit belongs to
 * the kernel, so every thread asks for the same: all there is. */
static ops_status reserve_shared_memory(const machine *m, const void *kernel, int bytes) {
    struct cudaFuncAttributes has;
    TRY(cuda_status("loading a kernel", cudaFuncGetAttributes(&has, kernel)));
    if (bytes <= has.maxDynamicSharedSizeBytes)
        return OPS_OK;
    int most = m->shared_bytes - (int)has.sharedSizeBytes;
    return cuda_status(
        "reserving shared memory",
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
}

ops_status cuda_launch(const launch *l, const void *kernel, const grid *g, void **arguments) {
    if (g->blocks > INT32_MAX)
        return UNSUPPORTED("a kernel needs more blocks (%" PRId64 ") than a grid has", g->blocks);
    if (g->blocks == 0)
        return OPS_OK;
    if (g->shared_bytes > 0)
        TRY(reserve_shared_memory(l->machine, kernel, g->shared_bytes));
    if (g->cluster > DEFAULT_CLUSTER)
        TRY(cuda_status(
            "allowing a large cluster",
            cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)));

    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t how = {.gridDim = {(unsigned)g->blocks, 1, 1},
                              .blockDim = {(unsigned)g->threads, 1, 1},
                              .dynamicSmemBytes = (size_t)g->shared_bytes,
                              .stream = l->stream,
                              .attrs = attributes};
    if (g->cluster > 1)
        attributes[how.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension,
                                  .val.clusterDim = {(unsigned)g->cluster, 1, 1}};
    if (g->starts_early && l->machine->capability >= HOPPER)
        attributes[how.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                  .val.programmaticStreamSerializationAllowed = 1};
    return cuda_status("launching a kernel", cudaLaunchKernelExC(&how, kernel, arguments));
}
