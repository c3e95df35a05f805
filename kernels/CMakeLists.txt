add_library(pixhist_kernels STATIC
    backend.c
    batch.c
    calibration.c
    maps.c
    results.c
    cpu/analyse.c
    cpu/backend.c
    cpu/events_by_pixel.c
    cpu/lists.c
    cpu/maps.c
    cpu/peak_search.c
    cpu/prefix_sums.c
    cpu/readout.c
    cpu/spectrum.c
    cpu/thread_pool.c
    cuda/schedule.c
)
target_link_libraries(pixhist_kernels PUBLIC pixhist_proto pixhist_support m)

# This keeps the rounding equal to the GPU's.
target_compile_options(pixhist_kernels PRIVATE $<$<COMPILE_LANGUAGE:C>:-ffp-contract=off>)
# These let loops with roots and branches vectorise.
set_source_files_properties(cpu/peak_search.c PROPERTIES
                            COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    # The search gains from AVX-512's masks and registers, but its loops are too short for its width.
    set_property(SOURCE cpu/peak_search.c APPEND PROPERTY COMPILE_OPTIONS -mprefer-vector-width=256)
endif()

if(PIXHIST_HAVE_CUDA)
    target_sources(pixhist_kernels PRIVATE
        cuda/analyse.cu
        cuda/backend.cu
        cuda/fetch.cu
        cuda/hist_global.cu
        cuda/hist_pixel.cu
        cuda/jobs.cu
        cuda/maps.cu
        cuda/points.cu
        cuda/readout.cu
        cuda/spectrum.cu
    )
    target_link_libraries(pixhist_kernels PUBLIC CUDA::nvtx3)
    target_compile_definitions(pixhist_kernels PUBLIC PIXHIST_HAVE_NVTX)
else()
    target_sources(pixhist_kernels PRIVATE no_cuda.c)
endif()
