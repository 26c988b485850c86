ops_add_backend(wrong wrong.c)
