# One program holds every group of tests. Groups that run kernels run once for each instruction set,
# and are skipped for those that the processor lacks.

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
file(GLOB test_sources CONFIGURE_DEPENDS *.c)
add_executable(tilewise_tests ${test_sources})
target_include_directories(tilewise_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilewise_tests PRIVATE tilewise_static PkgConfig::CMOCKA ${dependencies})

# This one has allocators of its own.
add_executable(tilewise_memory_tests ../memory/scarce.c ../memory/stories.c support.c folder.c)
target_include_directories(tilewise_memory_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilewise_memory_tests PRIVATE tilewise_static PkgConfig::CMOCKA ${dependencies})
add_test(NAME memory COMMAND tilewise_memory_tests)
set_tests_properties(memory PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

# With clang, and -fsanitize=fuzzer-no-link among the flags: see scripts/fuzz.
file(GLOB fuzz_sources CONFIGURE_DEPENDS ../fuzz/*.c)
add_executable(tilewise_fuzz EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(tilewise_fuzz PRIVATE tilewise_static -fsanitize=fuzzer)

foreach(group base sparse files threads)
  add_test(NAME ${group} COMMAND tilewise_tests ${group})
endforeach()
foreach(isa IN LISTS isas)
  foreach(group kernels int8 matmul arrays sampled reduce cholesky gemm graph)
    add_test(NAME ${group}-${isa} COMMAND tilewise_tests ${group})
    set_tests_properties(${group}-${isa} PROPERTIES SKIP_RETURN_CODE 77
                         ENVIRONMENT "TILEWISE_ISA=${isa};OMP_WAIT_POLICY=passive")
  endforeach()
endforeach()
