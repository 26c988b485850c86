# kernels/*.c   run once for each instruction set, and on the GPU in a CUDA build
# api/*.c       run once
# fuzz/*.c      feed changed inputs to the readers
# tools/*.py    drive the built programs as a user would
find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support CONFIGURE_DEPENDS *.c)
add_library(test_support STATIC ${support})
target_link_libraries(test_support PUBLIC ops_harness ops_unsealed PkgConfig::CMOCKA)
set_target_properties(test_support PROPERTIES ARCHIVE_OUTPUT_DIRECTORY .)

function(add_test_program source result)
  cmake_path(GET source STEM name)
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE test_support)
  target_compile_definitions(test_${name} PRIVATE CASES_DIR="${PROJECT_SOURCE_DIR}/bench/cases")
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
  set(${result} ${name} PARENT_SCOPE)
endfunction()

# The tests use more threads than a small machine has cores, so idle ones must not spin.
function(add_test_run name label)
  add_test(NAME ${name}.${label} COMMAND test_${name})
  set_tests_properties(${name}.${label} PROPERTIES
    ENVIRONMENT "OMP_WAIT_POLICY=passive;${ARGN}" LABELS ${label} SKIP_RETURN_CODE 77)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS kernels/*.c)
foreach(source IN LISTS sources)
  add_test_program(${source} name)
  set(isas ${OPS_ISAS})
  if(name MATCHES "^int8")
    list(APPEND isas ${OPS_DOT_ISAS})
  endif()
  foreach(isa IN LISTS isas)
    add_test_run(${name} ${isa} OPS_ISA=${isa})
  endforeach()
  if(OPS_CUDA)
    add_test_run(${name} cuda OPS_TEST_DEVICE=cuda)
  endif()
endforeach()
foreach(name rules pattern data job)
  target_sources(test_rules PRIVATE ${PROJECT_SOURCE_DIR}/check/${name}.c)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS api/*.c)
foreach(source IN LISTS sources)
  add_test_program(${source} name)
  add_test_run(${name} api)
endforeach()
find_package(OpenMP REQUIRED COMPONENTS C)
target_link_libraries(test_host_process PRIVATE OpenMP::OpenMP_C)
foreach(function malloc calloc realloc posix_memalign strdup)
  target_link_options(test_out_of_memory PRIVATE LINKER:--wrap=${function})
endforeach()
add_subdirectory(fuzz)

# Measurements, built only on request.
file(GLOB sources CONFIGURE_DEPENDS timing/*.c)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE ops_harness ops_unsealed)
endforeach()

if(OPS_TOOLS)
  find_program(PYTEST pytest REQUIRED)
  file(GLOB scripts CONFIGURE_DEPENDS tools/test_*.py)
  foreach(script IN LISTS scripts)
    cmake_path(GET script STEM name)
    string(REPLACE test_ "" name ${name})
    add_test(NAME ${name}.tools COMMAND ${PYTEST} -q -p no:cacheprovider ${script})
    set_tests_properties(${name}.tools PROPERTIES
      ENVIRONMENT OPS_BUILD_DIR=${PROJECT_BINARY_DIR} LABELS tools
      SKIP_RETURN_CODE 5) # pytest's status when a whole file is skipped
  endforeach()
endif()
