/* How the Hopper kernel stores the plain ending of an int8 or FP8 tile. */
#ifndef OPS_GEMM_CUDA_WGMMA_QUANTIZED_CUH
#define OPS_GEMM_CUDA_WGMMA_QUANTIZED_CUH

#include "gemm/cuda/plain_quantized.cuh"
#include "gemm/cuda/wgmma_stores.cuh"

template <typename Y, int ACROSS, int COUNT>
DEVICE void store_halves(const device_product &p, const fragment (&v)[COUNT], const place &first,
                         tma_writer &writer) {
    plain_ending<Y, COUNT, ACROSS> halves = {*writer.map, writer.buffer};
    UNROLLED_FOR (f, COUNT)
        pack_fragment<Y>(v[f], halves.words[f]);
    halves.start_stores(p, first);
    halves.store_held();
}

template <typename S, int STRIPS, int ACROSS, typename Locate>
DEVICE void finish_plainly(const plain_quantized_ending<S, STRIPS, ACROSS, Locate> &ending,
                           const S (&sums)[STRIPS * ACROSS * FRAGMENT_VALUES], tma_writer &writer) {
    const device_product &p = ending.p;
    const ops_dtype dtype = p.epilogue.dtype[PRODUCT_Y];
    fragment v[STRIPS * ACROSS];
    ending.complete(sums, v);
    place first = ending.locate(0);
    int64_t start = p.batch_offset(PRODUCT_Y, first.batch) + first.split * p.split_stride;
    if (bytes_of_type(dtype) == 1)
        ending.store_bytes(v, start, writer.buffer);
    else if (bytes_of_type(dtype) == 2)
        dtype == OPS_F16 ? store_halves<half, ACROSS>(p, v, first, writer)
                         : store_halves<bfloat, ACROSS>(p, v, first, writer);
    else
        UNROLLED_FOR (f, STRIPS * ACROSS)
            writer.store_words(ending.locate(f), slab_at<float>(start), v[f]);
}

#endif
