epipole_library(nn DIRECTORY .
  PUBLIC Threads::Threads
  PRIVATE torch DNNL::dnnl nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
# LibTorch exports a few symbols of its own oneDNN. If they are resolved first, our oneDNN never
# initialises its AVX2 kernels, and multiplies with reference code that is ten times slower.
target_link_options(epipole_nn INTERFACE
  "-Wl,--push-state,--no-as-needed,$<TARGET_FILE:DNNL::dnnl>,--pop-state")

# These loops must vectorise, which takes reordered comparisons and no floating-point traps.
set_source_files_properties(
  cpu/attention.cc cpu/im2col_conv.cc cpu/int8_rows.cc cpu/small_gemm.cc cpu/winograd_conv.cc
  PROPERTIES COMPILE_OPTIONS
  "-O3;-ffinite-math-only;-fno-signed-zeros;-fno-trapping-math;-ffp-contract=fast")
set_source_files_properties(cpu/layer_norm.cc PROPERTIES COMPILE_OPTIONS
  "-O3;-fassociative-math;-fno-signed-zeros;-fno-trapping-math;-fno-math-errno;-ffp-contract=fast")
set_source_files_properties(layers/kernel_ops.cc layers/lift.cc PROPERTIES COMPILE_OPTIONS
  "-O3;-ffp-contract=off")
# These must handle offsets that are not finite.
set_source_files_properties(cpu/sampling_loops.cc PROPERTIES COMPILE_OPTIONS
  "-O3;-fno-trapping-math;-ffp-contract=fast")

if(TARGET epipole_kernels)
  target_link_libraries(epipole_nn PRIVATE epipole_kernels)
else()
  set_source_files_properties(runtime/cuda_executor.cc runtime/cuda_graph.cc
    PROPERTIES HEADER_FILE_ONLY ON)
endif()
