find_package(dnnl 3 CONFIG QUIET)
if(NOT dnnl_FOUND)
  message(STATUS "oneDNN 3 was not found, so its backend is left out")
  return()
endif()
find_package(OpenMP REQUIRED COMPONENTS C)
file(GLOB sources CONFIGURE_DEPENDS *.c)
ops_add_backend(onednn ${sources})
target_link_libraries(ops_backend_onednn PRIVATE DNNL::dnnl)
target_link_options(ops_backend_onednn PRIVATE ${OpenMP_C_FLAGS})

# A process has one C++ runtime, and a oneDNN from conda-forge needs the newer one beside it.
set_property(GLOBAL APPEND PROPERTY OPS_PEER_RPATH $<TARGET_FILE_DIR:DNNL::dnnl>)
set_target_properties(DNNL::dnnl PROPERTIES IMPORTED_GLOBAL ON)
