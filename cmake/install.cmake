# The libraries and headers, with a CMake package and a pkg-config file that can be moved with them.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ops)

# A wheel holds no symbolic links, so there a library has only its plain name.
function(ops_install_library target)
  if(NOT SKBUILD)
    set_target_properties(${target} PROPERTIES
      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  else()
    set_property(TARGET ${target} PROPERTY VERSION)
    set_property(TARGET ${target} PROPERTY SOVERSION)
  endif()
  install(TARGETS ${target} EXPORT ops)
endfunction()

ops_install_library(ops)
if(NOT SKBUILD)
  install(TARGETS ops_static EXPORT ops)
endif()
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

# `cpack` makes an archive, and `cpack -G DEB` a Debian package.
if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_VENDOR libops)
  set(CPACK_PACKAGE_CONTACT libops)
  set(CPACK_PACKAGE_DESCRIPTION "The library, its headers, ops-bench and ops-check.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build[^/]*|[.]git)(/|$)")
  include(CPack)
endif()
