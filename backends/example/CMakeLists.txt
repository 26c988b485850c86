ops_add_backend(example example.c)
