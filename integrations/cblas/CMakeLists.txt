find_package(Threads REQUIRED)
add_library(ops_cblas SHARED blas.c multiply.c)
add_library(ops::cblas ALIAS ops_cblas)
target_link_libraries(ops_cblas PRIVATE ops Threads::Threads)
# A thread's context is destroyed when the thread ends, which may be after a dlclose().
target_link_options(ops_cblas PRIVATE LINKER:-z,nodelete)
set_target_properties(ops_cblas PROPERTIES EXPORT_NAME cblas INSTALL_RPATH $ORIGIN)
ops_install_library(ops_cblas)
