# The extension holds its own copy of the library, and uses only Python's stable ABI. Outside a
# wheel it is put beside links to the package's modules, so that build/python can be imported.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
add_library(tilewise_python MODULE ${extension_sources})
set_target_properties(tilewise_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                                                 LIBRARY_OUTPUT_DIRECTORY tilewise)
target_compile_definitions(tilewise_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(tilewise_python PRIVATE tilewise_static Python::Module Python::NumPy)
target_link_options(tilewise_python PRIVATE -Wl,--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS tilewise_python DESTINATION tilewise)
else()
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tilewise/torch)
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} tilewise/*.py)
  foreach(module IN LISTS modules)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module}
         SYMBOLIC)
  endforeach()
endif()
