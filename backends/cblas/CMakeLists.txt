find_package(OpenMP REQUIRED COMPONENTS C)
ops_add_backend(cblas cblas.c)
target_link_libraries(ops_backend_cblas PRIVATE OpenMP::OpenMP_C ${CMAKE_DL_LIBS})
