# Builds against an installed tilewise:
#     cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.18)
project(tilewise_examples LANGUAGES C)

find_package(tilewise REQUIRED)

add_executable(layer layer.c)
target_link_libraries(layer PRIVATE tilewise::tilewise)

add_executable(layer_static layer.c)
target_link_libraries(layer_static PRIVATE tilewise::tilewise_static)
