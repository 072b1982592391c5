# Compiles the kernel bodies for each instruction set and type, and adds them to `objects`. Only
# these files get instruction-set flags, so the library starts on any processor of its family.

set(isas portable)
option(TILEWISE_VECTORS "Build the kernels for vector instruction sets, beside portable C" ON)
if(TILEWISE_VECTORS AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512)
  target_compile_definitions(tilewise_core PRIVATE TW_X86_KERNELS)
elseif(TILEWISE_VECTORS AND CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND isas neon)
  target_compile_definitions(tilewise_core PRIVATE TW_ARM_KERNELS)
endif()
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 -mavx512f -mavx512bw -mavx512dq -mfma)

foreach(isa IN LISTS isas)
  foreach(bits 32 64)
    set(name tilewise_${isa}_f${bits})
    add_library(${name} OBJECT src/kernel/set.c ${kernel_sources})
    target_include_directories(${name} PRIVATE include src)
    target_compile_options(${name} PRIVATE ${flags_${isa}} -fno-math-errno)
    target_compile_definitions(${name} PRIVATE TW_SIMD_HEADER="simd/${isa}.h" TW_SIMD_NAME=${isa}
                                               TW_SIMD_ISA=TW_ISA_${isa} TW_SIMD_NEEDS=TW_NEEDS_${isa}
                                               TW_REAL_BITS=${bits})
    list(APPEND objects $<TARGET_OBJECTS:${name}>)
  endforeach()
endforeach()
