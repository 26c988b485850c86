# Adds the CUDA part to `objects` and `dependencies`.
#   cuda/*.c, *.cuda.c   host code, in any folder
#   *.cu                 kernels for each of CMAKE_CUDA_ARCHITECTURES
#   *.sm90.cu            kernels that only Hopper runs
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
find_package(CUDAToolkit 12.5 REQUIRED)

target_compile_definitions(ops_internal INTERFACE OPS_CUDA)
target_include_directories(ops_internal SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

file(GLOB_RECURSE hopper_sources CONFIGURE_DEPENDS *.sm90.cu)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS *.cu)
list(FILTER kernel_sources EXCLUDE REGEX "\\.sm90\\.cu$")

function(add_cuda_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE ops_internal)
  # The kernels are most of the library, and compress well.
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>")
  # Without exceptions and guarded statics, the host side needs no C++ runtime.
  target_compile_options(${name} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-exceptions,-fno-threadsafe-statics,-Wall,-Wextra>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wno-missing-field-initializers>")
  set(objects ${objects} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
endfunction()

add_cuda_objects(ops_cuda ${cuda_host_sources} ${kernel_sources})
if(hopper_sources)
  add_cuda_objects(ops_hopper ${hopper_sources})
  set_target_properties(ops_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(ops_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
endif()

list(APPEND dependencies ${CUDA_cudart_static_LIBRARY} ${CMAKE_DL_LIBS} rt)
