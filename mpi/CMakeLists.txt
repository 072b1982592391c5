# The shared library holds the core as well, because it uses parts that libtilewise does not export.

add_tilewise(tilewise_mpi SHARED)
set_target_properties(tilewise_mpi PROPERTIES OUTPUT_NAME tilewise_mpi VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tilewise_mpi PUBLIC $<BUILD_INTERFACE:MPI::MPI_C>
                                   PRIVATE tilewise_mpi_objects)
target_link_options(tilewise_mpi PRIVATE -Wl,-z,nodelete)

file(GLOB program_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(tilewise_mpi_cli ${program_sources})
set_target_properties(tilewise_mpi_cli PROPERTIES OUTPUT_NAME tilewise-mpi
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(tilewise_mpi_cli PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(tilewise_mpi_cli PRIVATE tilewise_commands tilewise_mpi_objects)

install(TARGETS tilewise_mpi_cli)
install(FILES ${PROJECT_SOURCE_DIR}/include/tilewise_mpi.h TYPE INCLUDE)
install(TARGETS tilewise_mpi EXPORT tilewise-mpi)
install(EXPORT tilewise-mpi NAMESPACE tilewise:: DESTINATION ${package_folder})
configure_file(${PROJECT_SOURCE_DIR}/cmake/tilewise-mpi.pc.in tilewise-mpi.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tilewise-mpi.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
