#include "cuda/runtime.h"

#include <inttypes.h>

/* What a block may have without asking. */
enum { DEFAULT_SHARED_BYTES = 48 << 10 };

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

ops_status cuda_launch(const launch *l, const void *kernel, const grid *g, void **arguments) {
    if (g->blocks > INT32_MAX)
        return UNSUPPORTED("a kernel needs more blocks (%" PRId64 ") than a grid has", g->blocks);
    if (g->blocks == 0)
        return OPS_OK;
    if (g->shared_bytes > DEFAULT_SHARED_BYTES) {
        /* The limit belongs to the kernel, so every thread asks for the same: all there is. */
        struct cudaFuncAttributes has;
        TRY(cuda_status("loading a kernel", cudaFuncGetAttributes(&has, kernel)));
        int most = l->machine->shared_bytes - (int)has.sharedSizeBytes;
        if (has.maxDynamicSharedSizeBytes < most)
            TRY(cuda_status(
                "reserving shared memory",
                cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most)));
    }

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
