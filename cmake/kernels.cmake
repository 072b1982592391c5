# Compiles the kernel bodies for each instruction set and type, and adds them to `objects`. Only
# these files get instruction-set flags, so the library starts on any processor of its family.

function(add_kernels name isa bits)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE include src)
  target_compile_options(${name} PRIVATE ${flags_${isa}} -fno-math-errno)
  target_compile_definitions(${name} PRIVATE TW_SIMD_HEADER="simd/${isa}.h" TW_SIMD_NAME=${isa}
                                             TW_SIMD_ISA=TW_ISA_${isa} TW_SIMD_NEEDS=TW_NEEDS_${isa}
                                             TW_REAL_BITS=${bits})
  set(objects ${objects} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
endfunction()

set(isas portable)
option(TILEWISE_VECTORS "Build the kernels for vector instruction sets, beside portable C" ON)
if(TILEWISE_VECTORS AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512)
  target_compile_definitions(tilewise_core PRIVATE TW_X86_KERNELS)
elseif(TILEWISE_VECTORS AND CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND isas neon)
  target_compile_definitions(tilewise_core PRIVATE TW_ARM_KERNELS)
endif()
# Haswell, the one processor with AVX2 and no prefetchw, ignores it.
set(flags_avx2 -mavx2 -mfma -mf16c -mprfchw)
set(flags_avx512 -mavx512f -mavx512bw -mavx512dq -mfma -mprfchw)

# The int8 kernels have no types, but each instruction set has some extensions for them.
set(int8_portable portable)
set(int8_neon neon neondot)
set(int8_avx2 avx2 avxvnni)
set(int8_avx512 avx512 avx512vnni)
set(extra_neondot -march=armv8.2-a+dotprod)
set(extra_avxvnni -mavxvnni)
set(extra_avx512vnni -mavx512vnni)

foreach(isa IN LISTS isas)
  foreach(bits 32 64)
    add_kernels(tilewise_${isa}_f${bits}_set ${isa} ${bits} src/kernel/set.c)
    add_kernels(tilewise_${isa}_f${bits} ${isa} ${bits} ${kernel_sources})
    # clang-tidy reads every build that is exported. Two of the bodies' are enough.
    if(NOT "${isa}_f${bits}" MATCHES "avx512_f32|neon_f32|portable_f64")
      set_target_properties(tilewise_${isa}_f${bits} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
  endforeach()
  foreach(name IN LISTS int8_${isa})
    add_kernels(tilewise_${name}_int8 ${isa} 32 src/kernel/int8/kernels.c)
    target_compile_options(tilewise_${name}_int8 PRIVATE ${extra_${name}})
    target_compile_definitions(tilewise_${name}_int8 PRIVATE TW_INT8_NAME=${name}
                                                             TW_INT8_NEEDS=TW_NEEDS_${name})
  endforeach()
endforeach()
if(avx512 IN_LIST isas)
  add_kernels(tilewise_avx512_bf16 avx512 32 src/kernel/bf16/gemm.c src/kernel/bf16/sddmm.c
              src/kernel/bf16/spmm.c src/kernel/bf16/widening.c src/kernel/bf16/widening_gemm.c)
endif()
