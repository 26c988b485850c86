# What the tools and the tests share. It uses only the public API.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ops_harness STATIC ${sources})
target_include_directories(ops_harness PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(ops_harness PUBLIC m)
set_target_properties(ops_harness PROPERTIES ARCHIVE_OUTPUT_DIRECTORY .)
