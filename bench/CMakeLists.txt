enable_language(CXX)
find_package(benchmark REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(ops-bench ${sources} gbench.cpp)
target_link_libraries(ops-bench PRIVATE ops_harness ops benchmark::benchmark PkgConfig::JANSSON)
get_property(peer_rpath GLOBAL PROPERTY OPS_PEER_RPATH)
set_target_properties(ops-bench PROPERTIES
  BUILD_RPATH "${peer_rpath}" INSTALL_RPATH "$ORIGIN/${OPS_LIB_FROM_BIN};${peer_rpath}")
install(TARGETS ops-bench)
install(DIRECTORY cases DESTINATION ${CMAKE_INSTALL_DATADIR}/ops)
