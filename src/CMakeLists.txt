find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(SLEEF REQUIRED sleef)

# The instruction sets of this processor, as src/core/isa.h lists them, and their compiler flags.
# Those in dot_isas add dot products of bytes to the set that their name starts with.
set(isas portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512)
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(dot_isas avx2_vnni avx512_vnni)
  set(avx2_vnni_flags -mavxvnni)
  set(avx512_vnni_flags -mavx512vnni)
  if(OPS_EMULATE_AVX512)
    set(avx512_flags ${avx2_flags} -Wno-psabi)
    set(avx2_vnni_flags -Wno-psabi)
    set(avx512_vnni_flags "")
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND isas neon)
  set(dot_isas neon_dot)
  set(neon_dot_flags -march=armv8.2-a+dotprod)
endif()
set(OPS_ISAS ${isas} PARENT_SCOPE)
set(OPS_DOT_ISAS ${dot_isas} PARENT_SCOPE)

# What every part of the library compiles with. Tests of its insides link to this too.
add_library(ops_internal INTERFACE)
target_include_directories(ops_internal INTERFACE ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(ops_internal SYSTEM INTERFACE ${SLEEF_INCLUDE_DIRS})
target_compile_definitions(ops_internal INTERFACE
  OPS_VERSION_TEXT="${PROJECT_VERSION}" $<$<BOOL:${OPS_EMULATE_AVX512}>:OPS_EMULATE_AVX512>)
# Only vf_fma() fuses, so that every path through the kernels rounds alike.
target_compile_options(ops_internal INTERFACE $<$<COMPILE_LANGUAGE:C>:-ffp-contract=off>)

file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS *.simd.c)
file(GLOB_RECURSE dot_sources CONFIGURE_DEPENDS *.dot.c)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE cuda_host_sources CONFIGURE_DEPENDS cuda/*.c */cuda/*.c *.cuda.c)
list(REMOVE_ITEM sources ${simd_sources} ${dot_sources} ${cuda_host_sources})

# The list of operators is every `const op_def NAME = {` in the sources.
set(operators "")
foreach(source IN LISTS sources)
  file(STRINGS ${source} definitions REGEX "^const op_def [a-z_]+ = ")
  list(TRANSFORM definitions REPLACE "const op_def ([a-z_]+).*" "X(\\1)")
  list(APPEND operators ${definitions})
endforeach()
list(JOIN operators " " operators)
set_source_files_properties(operators.c PROPERTIES COMPILE_OPTIONS "-DEACH_OPERATOR(X)=${operators}")

add_library(ops_plain OBJECT ${sources})
target_link_libraries(ops_plain PRIVATE ops_internal OpenMP::OpenMP_C)
set(objects $<TARGET_OBJECTS:ops_plain>)
set(dependencies ${SLEEF_LINK_LIBRARIES} ${OpenMP_C_LIBRARIES} ${CMAKE_THREAD_LIBS_INIT} m)

foreach(isa IN LISTS isas dot_isas)
  string(REGEX REPLACE "_.*" "" base ${isa})
  add_library(ops_${isa} OBJECT ${dot_sources})
  target_link_libraries(ops_${isa} PRIVATE ops_internal)
  target_compile_definitions(ops_${isa} PRIVATE SIMD_ISA=${isa} SIMD_HEADER="simd/${base}.h")
  target_compile_options(ops_${isa} PRIVATE ${${base}_flags} ${${isa}_flags})
  if(OPS_OPTIMIZED_ISA AND NOT OPS_OPTIMIZED_ISA MATCHES "^${base}")
    target_compile_definitions(ops_${isa} PRIVATE OPS_COMPACT_KERNELS)
    target_compile_options(ops_${isa} PRIVATE -O1 -w)
  endif()
  if(isa STREQUAL base)
    target_sources(ops_${isa} PRIVATE ${simd_sources})
  else()
    target_compile_definitions(ops_${isa} PRIVATE SIMD_DOT)
  endif()
  list(APPEND objects $<TARGET_OBJECTS:ops_${isa}>)
endforeach()

if(OPS_CUDA)
  include(cuda/cuda.cmake)
endif()

set(headers $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

add_library(ops SHARED ${objects})
add_library(ops::ops ALIAS ops)
target_include_directories(ops PUBLIC ${headers})
target_link_libraries(ops PRIVATE ${dependencies})
target_link_options(ops PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(ops PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINKER_LANGUAGE C)

# The archive holds one object in which only ops_* is global, so no other name can clash with a
# program's own.
add_library(ops_unsealed STATIC ${objects})
target_link_libraries(ops_unsealed PUBLIC ops_internal ${dependencies})
set_target_properties(ops_unsealed PROPERTIES LINKER_LANGUAGE C ARCHIVE_OUTPUT_DIRECTORY .)
add_custom_command(
  OUTPUT libops.o
  COMMAND ${CMAKE_LINKER} -r --force-group-allocation --whole-archive $<TARGET_FILE:ops_unsealed>
          -o libops.o
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=ops_* libops.o
  DEPENDS ops_unsealed VERBATIM)
add_library(ops_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/libops.o)
add_library(ops::static ALIAS ops_static)
target_include_directories(ops_static PUBLIC ${headers})
target_link_libraries(ops_static PUBLIC ${dependencies})
set_target_properties(ops_static PROPERTIES OUTPUT_NAME ops EXPORT_NAME static LINKER_LANGUAGE C)
set(OPS_DEPENDENCIES ${dependencies} PARENT_SCOPE)
