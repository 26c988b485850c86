# The libraries and headers, with a CMake package and a pkg-config file that can be moved with them.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ops)

install(TARGETS ops ops_static EXPORT ops)
install(DIRECTORY include/ops TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT ops NAMESPACE ops:: FILE ops-config.cmake DESTINATION ${package_dir})
# A program written against one release works with every later one.
write_basic_package_version_file(ops-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/ops-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM OPS_DEPENDENCIES PREPEND -l REGEX "^[^/-]" OUTPUT_VARIABLE private_libraries)
list(JOIN private_libraries " " private_libraries)
configure_file(cmake/ops.pc.in ops.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ops.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
