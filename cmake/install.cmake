# The libraries, the header and the program, with package files that work wherever they are moved.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilewise)

# A program that links the installed archive needs the OpenMP runtime that the archive was compiled
# for. That is named here, so the program's own search for OpenMP, if any, plays no part.
set(runtime ${dependencies})
list(FILTER runtime EXCLUDE REGEX "::")
set(system_libraries ${OpenMP_C_LIB_NAMES} ${runtime})
set_property(TARGET tilewise_static PROPERTY INTERFACE_LINK_LIBRARIES
             $<LINK_ONLY:PkgConfig::TILEWISE_PACKAGES>
             $<BUILD_INTERFACE:$<LINK_ONLY:OpenMP::OpenMP_C>>
             "$<INSTALL_INTERFACE:${OpenMP_C_LIB_NAMES}>" ${runtime})

install(TARGETS tilewise_cli)
install(FILES include/tilewise.h TYPE INCLUDE)
install(TARGETS tilewise EXPORT tilewise-shared)
install(TARGETS tilewise_static EXPORT tilewise-static)
install(EXPORT tilewise-shared NAMESPACE tilewise:: DESTINATION ${package_folder})
install(EXPORT tilewise-static NAMESPACE tilewise:: DESTINATION ${package_folder})

list(JOIN packages " " package_list)
string(REPLACE ">=" " >= " pc_package_list "${package_list}")
list(JOIN system_libraries " -l" system_library_flags)
file(RELATIVE_PATH pc_to_includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tilewise.pc.in tilewise.pc @ONLY)
configure_file(cmake/tilewise-static.pc.in tilewise-static.pc @ONLY)
configure_file(cmake/tilewise-config.cmake.in tilewise-config.cmake @ONLY)
write_basic_package_version_file(tilewise-config-version.cmake COMPATIBILITY SameMajorVersion)

install(FILES ${PROJECT_BINARY_DIR}/tilewise.pc ${PROJECT_BINARY_DIR}/tilewise-static.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${PROJECT_BINARY_DIR}/tilewise-config.cmake
              ${PROJECT_BINARY_DIR}/tilewise-config-version.cmake DESTINATION ${package_folder})
