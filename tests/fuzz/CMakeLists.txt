# Each target is libFuzzer's with OPS_FUZZ, and otherwise a short seeded test through mutate.c.
set(top ${PROJECT_SOURCE_DIR})
file(GLOB foreign_sources CONFIGURE_DEPENDS ${top}/bench/from_*.c)
list(APPEND foreign_sources ${top}/bench/foreign.c ${top}/bench/descriptor.c)
set(npy_sources ${top}/check/npy.c ${top}/check/job.c)

# The kernels stay as they are, since they run beside guard pages. Clang would object to adding 0 to
# an empty tensor's null pointer.
set(sanitizers address,undefined)
set(instrumented -O1 -g1 -fsanitize=fuzzer-no-link,${sanitizers} -fno-sanitize-recover=all
                 -fno-sanitize=pointer-overflow)
if(OPS_FUZZ)
  target_compile_options(ops_plain PRIVATE ${instrumented})
  target_compile_options(ops_harness PRIVATE ${instrumented})
endif()

add_custom_target(fuzzers)
foreach(name case_line descriptor foreign npy tuning_cache)
  add_executable(fuzz_${name} ${name}.c input.c ${${name}_sources})
  target_link_libraries(fuzz_${name} PRIVATE ops_harness ops_unsealed)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
  add_dependencies(fuzzers fuzz_${name})
  if(OPS_FUZZ)
    target_compile_options(fuzz_${name} PRIVATE ${instrumented})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer,${sanitizers})
  else()
    target_sources(fuzz_${name} PRIVATE mutate.c)
    add_test(NAME ${name}.fuzz COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name}.txt)
    set_tests_properties(${name}.fuzz PROPERTIES LABELS fuzz)
  endif()
endforeach()
