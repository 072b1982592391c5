cmake_minimum_required(VERSION 3.18)

file(STRINGS include/tilewise.h version REGEX "^#define TW_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(tilewise VERSION ${version} LANGUAGES C CXX
        DESCRIPTION "Planned linear algebra for the machine at hand")

option(TILEWISE_TESTS "Build the C tests (needs cmocka)" OFF)
option(TILEWISE_PYTHON "Build the Python extension" OFF)
option(TILEWISE_MPI "Build the MPI library and program (needs MPI and Zoltan)" OFF)
option(TILEWISE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17) # for one file, src/io/decimal.cpp
set(CMAKE_CXX_LINKER_PREFERENCE_PROPAGATES OFF) # the C compiler still links, with its own flags
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
# No contraction: a plan's bits must not depend on what a compiler chooses to fuse.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wconversion -Wshadow -Wvla
                    $<$<BOOL:${TILEWISE_WERROR}>:-Werror>)

find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
find_package(PkgConfig)
set(packages hwloc>=2.5 jansson>=2.13 zlib)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(TILEWISE_PACKAGES IMPORTED_TARGET ${packages})
endif()
find_path(XXHASH_HEADERS xxhash.h) # compiled inline, so nothing is linked
if(NOT TILEWISE_PACKAGES_FOUND OR NOT XXHASH_HEADERS)
  message(FATAL_ERROR "tilewise needs pkg-config, xxHash and these: ${packages}. Run scripts/setup, "
                      "or on Debian: apt install pkg-config libhwloc-dev libjansson-dev "
                      "libxxhash-dev zlib1g-dev")
endif()
set(dependencies PkgConfig::TILEWISE_PACKAGES OpenMP::OpenMP_C Threads::Threads stdc++ m)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c src/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernel/*/*.c)
list(REMOVE_ITEM sources ${kernel_sources} ${PROJECT_SOURCE_DIR}/src/kernel/set.c)
list(FILTER kernel_sources EXCLUDE REGEX "/kernel/(int8|bf16)/[^/]*$") # compiled on their own
add_library(tilewise_core OBJECT ${sources})
target_include_directories(tilewise_core PRIVATE include src)
target_include_directories(tilewise_core SYSTEM PRIVATE ${XXHASH_HEADERS})
target_link_libraries(tilewise_core PRIVATE ${dependencies})
set(objects $<TARGET_OBJECTS:tilewise_core>)
include(cmake/kernels.cmake)

include(GNUInstallDirs)
function(add_tilewise name kind)
  add_library(${name} ${kind} ${objects})
  add_library(tilewise::${name} ALIAS ${name})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME tilewise LINKER_LANGUAGE C)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${name} PRIVATE ${dependencies})
endfunction()
add_tilewise(tilewise_static STATIC)

if(TILEWISE_MPI)
  include(cmake/mpi.cmake)
endif()

if(TILEWISE_PYTHON OR SKBUILD)
  add_subdirectory(python)
endif()
if(SKBUILD)
  return()
endif()

add_tilewise(tilewise SHARED)
set_target_properties(tilewise PROPERTIES VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR})
# Threads that outlive a dlclose still call the library's destructors.
target_link_options(tilewise PRIVATE -Wl,-z,nodelete)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.c$")
add_library(tilewise_commands STATIC ${cli_sources})
target_link_libraries(tilewise_commands PUBLIC tilewise_static m)
add_executable(tilewise_cli cli/main.c)
set_target_properties(tilewise_cli PROPERTIES OUTPUT_NAME tilewise)
target_link_libraries(tilewise_cli PRIVATE tilewise_commands)

include(cmake/install.cmake)

if(TILEWISE_MPI)
  add_subdirectory(mpi)
endif()

if(TILEWISE_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  if(TILEWISE_MPI)
    add_subdirectory(tests/mpi)
  endif()
endif()
