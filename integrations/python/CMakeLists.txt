# The extension module of the Python package. pip installs it; other builds leave a package that
# works in place, for PYTHONPATH=BUILD/python.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND AND SKBUILD)
  message(FATAL_ERROR "Python's C headers are needed (python3-dev on Debian)")
elseif(NOT Python_FOUND)
  return()
endif()

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/ops/*.h)
add_custom_command(
  OUTPUT api.c
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/core/list_api.py
          ${PROJECT_SOURCE_DIR}/include/ops api.c
  DEPENDS core/list_api.py ${headers} VERBATIM)

set(package ${PROJECT_BINARY_DIR}/python/libops)
file(GLOB sources CONFIGURE_DEPENDS core/*.c)
Python_add_library(ops_python MODULE ${sources} ${CMAKE_CURRENT_BINARY_DIR}/api.c)
target_include_directories(ops_python PRIVATE core)
target_link_libraries(ops_python PRIVATE ops)
# With the stable ABI, one build serves Python 3.10 and all later ones.
target_compile_definitions(ops_python PRIVATE Py_LIMITED_API=0x030A0000)
set_target_properties(ops_python PROPERTIES
  OUTPUT_NAME _core SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})

if(SKBUILD)
  install(TARGETS ops_python DESTINATION .)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/libops
       libops/*.py libops/*.pyi libops/py.typed libops/torch)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/libops/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()
