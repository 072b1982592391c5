# The linker sends the library's allocations through the test program, which fails them in turn.
add_executable(tilewise_mpi_tests library.c)
target_link_libraries(tilewise_mpi_tests PRIVATE tilewise_mpi_objects m)
target_link_options(tilewise_mpi_tests PRIVATE
                    LINKER:--wrap=posix_memalign,--wrap=calloc,--wrap=realloc)

add_library(tilewise_wire MODULE wire.c)
set_target_properties(tilewise_wire PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(tilewise_wire PRIVATE MPI::MPI_C)
