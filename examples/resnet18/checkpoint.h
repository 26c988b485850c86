/* Weights in a safetensors file: the length of a JSON header, the header, and the data. */
#ifndef RESNET18_CHECKPOINT_H
#define RESNET18_CHECKPOINT_H

#include <ops/ops.h>

#include <jansson.h>

typedef struct checkpoint {
    const char *path;
    json_t *header;
    char *data;
    size_t bytes;
} checkpoint;

/* These end the program if the file is bad. */
checkpoint open_checkpoint(const char *path);

/* The f32 tensor "layer.member", in host memory that the caller may change. */
ops_tensor find_weights(const checkpoint *file, const char *layer, const char *member);

void close_checkpoint(checkpoint *file);

#endif
