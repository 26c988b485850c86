/* The file is read as a 2 x 3 tensor of each type. */
#include "check/npy.h"
#include "tests/fuzz/input.h"

#include <stdlib.h>
#include <string.h>

bool try_input(const uint8_t *data, size_t size) {
    const char *path = as_file(data, size);
    bool taken = false;
    for (ops_dtype dtype = OPS_F32; ops_dtype_size(dtype); dtype++) {
        ops_tensor t = ops_tensor_matrix(dtype, NULL, 2, 3);
        t.data = must_allocate(ops_tensor_bytes(&t, NULL), 1);
        bool read = npy_read(path, &t);
        PROPERTY(read || !strncmp(failure(), path, strlen(path)));
        taken |= read;
        free(t.data);
    }
    return taken;
}
