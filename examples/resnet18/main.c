/* Prints the five likeliest ImageNet classes of a photograph, by their numbers. */
#include "network.h"

#include <err.h>
#include <stb_image.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOP = 5 };

static const ops_tensor *add_photograph(engine *e, const char *path) {
    int width, height;
    stbi_uc *pixels = stbi_load(path, &width, &height, NULL, 3);
    if (!pixels)
        errx(EXIT_FAILURE, "%s: %s", path, stbi_failure_reason());
    const ops_tensor *image = add_tensor(e, ops_tensor_nhwc(OPS_U8, pixels, 1, height, width, 3));
    stbi_image_free(pixels);
    return image;
}

static void print_likeliest(ops_context *context, const ops_tensor *result) {
    size_t bytes = ops_tensor_bytes(result, NULL);
    float *probabilities = malloc(bytes);
    if (!probabilities)
        err(EXIT_FAILURE, NULL);
    check(context, ops_memcpy(context, probabilities, result->data, bytes));
    check(context, ops_synchronize(context));
    for (int place = 0; place < TOP; place++) {
        int best = 0;
        for (int i = 1; i < result->shape[1]; i++)
            best = probabilities[i] > probabilities[best] ? i : best;
        printf("%7.3f%%  class %d\n", 100 * probabilities[best], best);
        probabilities[best] = -1;
    }
    free(probabilities);
}

int main(int argc, char **argv) {
    if (argc != 4 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0))
        errx(2, "usage: resnet18 cpu|cuda WEIGHTS.safetensors PHOTOGRAPH.jpg");
    ops_context_options options = ops_context_defaults();
    options.device = strcmp(argv[1], "cuda") == 0 ? OPS_DEVICE_CUDA : OPS_DEVICE_CPU;
    static engine e;
    check(NULL, ops_context_create(&options, &e.context));

    checkpoint file = open_checkpoint(argv[2]);
    const ops_tensor *result = add_resnet18(&e, &file, add_photograph(&e, argv[3]));
    close_checkpoint(&file);

    run_steps(&e);
    print_likeliest(e.context, result);
    free_engine(&e);
}
