# The extension holds its own copy of the library, and uses only Python's stable ABI. Outside a
# wheel it is put beside links to the package's modules, so that build/python can be imported.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
list(FILTER extension_sources EXCLUDE REGEX "/module\\.c$")
add_library(tilewise_bridge STATIC ${extension_sources})
target_include_directories(tilewise_bridge INTERFACE extension)
target_include_directories(tilewise_bridge SYSTEM PRIVATE ${XXHASH_HEADERS})
if(Python_SOABI MATCHES "^cpython-[0-9]+t") # a free-threaded Python has no stable ABI
  set(abi ${Python_SOABI})
else()
  set(abi abi3)
  target_compile_definitions(tilewise_bridge PUBLIC Py_LIMITED_API=0x030B0000)
endif()
target_link_libraries(tilewise_bridge PUBLIC tilewise_static Python::Module Python::NumPy)

function(add_extension target name source)
  add_library(${target} MODULE ${source})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name} SUFFIX .${abi}.so
                                             LIBRARY_OUTPUT_DIRECTORY tilewise)
  target_link_libraries(${target} PRIVATE tilewise_bridge ${ARGN})
  target_link_options(${target} PRIVATE -Wl,--exclude-libs,ALL)
  if(SKBUILD)
    install(TARGETS ${target} DESTINATION tilewise)
  endif()
endfunction()

add_extension(tilewise_python _core extension/module.c)
if(TILEWISE_MPI)
  add_extension(tilewise_python_mpi _mpi mpi_extension/module.c tilewise_mpi_objects)
endif()

if(NOT SKBUILD)
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} tilewise/*.py)
  foreach(module IN LISTS modules)
    get_filename_component(package ${CMAKE_CURRENT_BINARY_DIR}/${module} DIRECTORY)
    file(MAKE_DIRECTORY ${package})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module}
         SYMBOLIC)
  endforeach()
  # PyTorch finds the back end by its entry point, which is otherwise only in an installed package.
  file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry REGEX "^tilewise = .*_backend")
  string(REPLACE "\"" "" entry "${entry}")
  set(metadata ${CMAKE_CURRENT_BINARY_DIR}/tilewise_tree-${PROJECT_VERSION}.dist-info)
  file(WRITE ${metadata}/METADATA "Name: tilewise-tree\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\n${entry}\n")
endif()
