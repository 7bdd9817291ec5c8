add_library(dsv4_kernels STATIC
  blocks.c cache.c create.c grids.c matrix.c profile.c
  host_choice.c host_gather.c host_memory.c host_mixing.c host_vectors.c
  check/probes.c check/self_check.c check/synthetic.c check/trials.c
  ref/ref.c
  cpu/caches.c cpu/cpu.c cpu/pool.c
  cuda/space.c)
target_link_libraries(dsv4_kernels PUBLIC dsv4_base Threads::Threads)

set(simd_sources
  attention.c cached.c experts.c float_tiles.c install.c int8_formats.c int8_inputs.c int8_tiles.c pack.c
  products.c repack.c selection.c streams.c top_k.c)
list(TRANSFORM simd_sources PREPEND cpu/simd/)

set(kernel_level $<$<NOT:$<CONFIG:Debug>>:-O3>)
target_compile_options(dsv4_kernels PRIVATE ${kernel_level})

# These checks keep the vector kernels' sums out of registers, which makes them too slow to run at
# real sizes. Every access to memory is still checked, and so are array bounds and arithmetic.
if(DSV4_SANITIZE)
  list(APPEND kernel_level -O2 -g1 -fno-sanitize-address-use-after-scope
       -fno-sanitize=pointer-overflow,object-size,null,alignment)
endif()

# Compiles the vector kernels for one instruction set. The choice between them is made at run time.
function(dsv4_add_isa isa)
  add_library(dsv4_simd_${isa} OBJECT ${simd_sources})
  target_compile_options(dsv4_simd_${isa} PRIVATE ${kernel_level} ${ARGN})
  target_sources(dsv4_kernels PRIVATE $<TARGET_OBJECTS:dsv4_simd_${isa}>)
endfunction()

# The compiler would add gather instructions. They are slow on many processors, and qemu 7.2 gets
# wrong those whose indices are in register 4.
set_source_files_properties(cpu/simd/top_k.c PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)

dsv4_add_isa(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  dsv4_add_isa(avx2 -DDSV4_FOR_AVX2 -mavx2 -mfma -mf16c -mtune=haswell)
  dsv4_add_isa(avx512 -DDSV4_FOR_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
               -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  dsv4_add_isa(neon -DDSV4_FOR_NEON -march=armv8.2-a+dotprod)
endif()

add_subdirectory(cuda)
