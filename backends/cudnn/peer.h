/* What the adapters of the cuDNN plugin share. An adapter offers routes, each a few library calls
 * that together compute an operator, and a search keeps the fastest. */
#ifndef OPS_BACKENDS_CUDNN_PEER_H
#define OPS_BACKENDS_CUDNN_PEER_H

#include <ops/backend.h>
#include <ops/case.h>

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <stdbool.h>
#include <stdio.h>

enum { MAX_CANDIDATES = 64, MAX_STEPS = 2, STEP_NAME_SIZE = 48, CUDNN_ALIGNMENT = 16 };

#define WORKSPACE_BYTES ((size_t)1 << 30)

typedef struct peer {
    ops_backend_session *session;
    struct cudaDeviceProp gpu;
    cudnnHandle_t cudnn;
    cublasLtHandle_t blas;
    void *workspace;
    int candidates; /* how many of a heuristic's suggestions are timed */
    FILE *cache;    /* the file of earlier winners, or null */
    bool bare;      /* the companion: convolution without its epilogue */
} peer;

/* Each is false, with the session's message set, for a failure. */
bool complain(const peer *p, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool cuda_ok(const peer *p, cudaError_t status);
bool cudnn_ok(const peer *p, cudnnStatus_t status);
bool blas_ok(const peer *p, cublasStatus_t status);

/* One library call; an adapter's own struct starts with this one, and is from malloc(). */
typedef struct step step;
struct step {
    bool (*run)(const step *self, const peer *p, const void *args);
    void (*release)(step *self); /* optional: frees what it owns, not the struct */
    char name[STEP_NAME_SIZE];
    ops_numerics numerics;
};

/* A copy of `size` bytes from malloc(). Ends the program if memory is out. */
void *duplicate(const void *original, size_t size);

void destroy_step(step *self);

typedef struct route {
    step *steps[MAX_STEPS]; /* the unused ones are null */
    double seconds;         /* 0 until it has been timed */
} route;

bool run_route(const route *r, const peer *p, const void *args);
void destroy_route(route *r);

/* The search for one call. */
typedef struct search {
    const peer *peer;
    const void *args;
    route best; /* without steps until one has been offered */
    struct trial *trial;
} search;

/* Times `count` alternatives, of which some may be null, and destroys all but the fastest. Its
 * route has no steps if none ran. `winner`, unless null, receives its index. */
route fastest_step(search *s, step **steps, int count, int *winner);

/* Takes over a route, and keeps it if it is the fastest so far, which the result tells. */
bool offer_route(search *s, route offered);

/* The same for a single step, which may be null. */
void offer_step(search *s, step *offered);

/* The index that won the search with this label for this call in an earlier run, or -1. */
int recall_winner(const search *s, const char *label);
void record_winner(const search *s, const char *label, int index);

/* For ops_numerics: the bits of a value that waits in a tensor of this type; 0 for f32. */
int partial_sum_bits(ops_dtype dtype);

/* The class of a product in which the libraries may round the sum to a 16-bit output type before
 * its epilogue, or f32 factors to TF32. */
ops_numerics product_numerics(ops_dtype dtype, ops_math math);

/* The largest power of two, up to `limit`, that divides the tensor's address. */
int alignment_of(const ops_tensor *tensor, int limit);

/* Whether each tensor of a valid call passes a test. */
bool all_tensors(const void *args, bool (*test)(const ops_tensor *tensor));

/* Whether a tensor is null, or has neither gaps nor repeated elements. */
bool is_packed(const ops_tensor *tensor);

/* The adapters. One that offers nothing leaves its reason as the session's message. */
void offer_gemm(search *s);
void offer_conv(search *s);
void offer_conv_backward_data(search *s);
void offer_conv_backward_weights(search *s);
void offer_pool(search *s);
void offer_act(search *s);
void offer_softmax(search *s);
void offer_batchnorm(search *s);
void offer_groupnorm(search *s);
void offer_layernorm(search *s);
void offer_rmsnorm(search *s);

#endif
