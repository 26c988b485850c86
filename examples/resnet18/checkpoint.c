#include "checkpoint.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

checkpoint open_checkpoint(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END) != 0)
        err(EXIT_FAILURE, "%s", path);
    uint64_t size = (uint64_t)ftell(file), header_bytes;
    rewind(file);
    if (fread(&header_bytes, sizeof header_bytes, 1, file) != 1 ||
        header_bytes > size - sizeof header_bytes)
        errx(EXIT_FAILURE, "%s is not a safetensors file", path);

    checkpoint opened = {.path = path, .bytes = size - sizeof header_bytes - header_bytes};
    char *text = malloc(header_bytes);
    opened.data = malloc(opened.bytes);
    if (!text || !opened.data || fread(text, 1, header_bytes, file) != header_bytes ||
        fread(opened.data, 1, opened.bytes, file) != opened.bytes)
        err(EXIT_FAILURE, "%s", path);
    json_error_t error;
    if (!(opened.header = json_loadb(text, header_bytes, 0, &error)))
        errx(EXIT_FAILURE, "%s has a bad header: %s", path, error.text);
    free(text);
    fclose(file);
    return opened;
}

ops_tensor find_weights(const checkpoint *file, const char *layer, const char *member) {
    char name[128];
    snprintf(name, sizeof name, "%s.%s", layer, member);
    json_t *sizes;
    json_int_t start, end;
    if (json_unpack(file->header, "{s:{s:o,s:[II]}}", name, "shape", &sizes, "data_offsets", &start,
                    &end) != 0)
        errx(EXIT_FAILURE, "%s has no tensor %s", file->path, name);
    if (start < 0 || start > end || (size_t)end > file->bytes)
        errx(EXIT_FAILURE, "%s is cut short before the end of %s", file->path, name);

    int64_t shape[OPS_MAX_RANK];
    int rank = 0;
    double bytes = sizeof(float);
    for (; rank < OPS_MAX_RANK && json_array_get(sizes, (size_t)rank); rank++) {
        shape[rank] = json_integer_value(json_array_get(sizes, (size_t)rank));
        bytes *= (double)shape[rank];
    }
    if (bytes != (double)(end - start))
        errx(EXIT_FAILURE, "%s in %s is not f32", name, file->path);
    return ops_tensor_dense(OPS_F32, file->data + start, rank, shape);
}

void close_checkpoint(checkpoint *file) {
    json_decref(file->header);
    free(file->data);
}
