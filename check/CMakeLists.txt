find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(ops-check ${sources})
target_link_libraries(ops-check PRIVATE ops_harness ops PkgConfig::JANSSON)
get_property(peer_rpath GLOBAL PROPERTY OPS_PEER_RPATH)
set_target_properties(ops-check PROPERTIES
  BUILD_RPATH "${peer_rpath}" INSTALL_RPATH "$ORIGIN/${OPS_LIB_FROM_BIN};${peer_rpath}")
install(TARGETS ops-check)
