# A project of its own, which finds an installed libops.
cmake_minimum_required(VERSION 3.25)
project(resnet18 C)

if(NOT TARGET ops::ops)
  find_package(ops REQUIRED)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(READERS REQUIRED IMPORTED_TARGET jansson stb)

add_executable(resnet18 main.c network.c engine.c checkpoint.c)
target_link_libraries(resnet18 PRIVATE ops::ops PkgConfig::READERS)
