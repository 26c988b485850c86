# Only ONNX Runtime's headers are needed: the process that loads the provider hands it the API.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
          PATH_SUFFIXES onnxruntime onnxruntime/core/session
          DOC "The folder of ONNX Runtime's C headers, 1.23 or later")
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(STATUS "ONNX Runtime's headers were not found, so its provider is left out")
  return()
endif()
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c fusion/*.c operators/*.c)
add_library(ops_onnxruntime MODULE ${sources})
target_include_directories(ops_onnxruntime PRIVATE .)
target_include_directories(ops_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(ops_onnxruntime PRIVATE ops Threads::Threads m)
target_link_options(ops_onnxruntime PRIVATE LINKER:--no-undefined)
set_target_properties(ops_onnxruntime PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS ops_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
