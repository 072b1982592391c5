# Finds MPI and Zoltan, and compiles the MPI library's own sources for the libraries and the Python
# extension to share.

find_package(MPI QUIET COMPONENTS C)
find_path(ZOLTAN_INCLUDE_DIR zoltan.h PATH_SUFFIXES trilinos)
find_library(ZOLTAN_LIBRARY NAMES trilinos_zoltan zoltan)
if(NOT MPI_C_FOUND OR NOT ZOLTAN_INCLUDE_DIR OR NOT ZOLTAN_LIBRARY)
  message(FATAL_ERROR "TILEWISE_MPI needs MPI and Zoltan. Run scripts/setup mpi, or on Debian: "
                      "apt install openmpi-bin libopenmpi-dev libtrilinos-zoltan-dev")
endif()

file(GLOB mpi_sources CONFIGURE_DEPENDS mpi/*.c)
add_library(tilewise_mpi_objects OBJECT ${mpi_sources})
target_include_directories(tilewise_mpi_objects PRIVATE src)
target_include_directories(tilewise_mpi_objects SYSTEM PRIVATE ${ZOLTAN_INCLUDE_DIR})
target_link_libraries(tilewise_mpi_objects PUBLIC tilewise_static MPI::MPI_C
                                          PRIVATE ${dependencies} ${ZOLTAN_LIBRARY})
