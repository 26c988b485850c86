# Plugins for the tools. Each folder builds one, if CMake finds the library that it wraps.

# ops_add_backend(NAME source...) makes the target ops_backend_NAME, and the file NAME.so.
function(ops_add_backend name)
  add_library(ops_backend_${name} MODULE ${ARGN})
  target_include_directories(ops_backend_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(ops_backend_${name} PRIVATE ops m)
  set_target_properties(ops_backend_${name} PROPERTIES
    OUTPUT_NAME ${name} PREFIX "" INSTALL_RPATH $ORIGIN/.. INSTALL_RPATH_USE_LINK_PATH ON
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${OPS_BACKEND_DIR})
  install(TARGETS ops_backend_${name} DESTINATION ${OPS_BACKEND_DIR})
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
