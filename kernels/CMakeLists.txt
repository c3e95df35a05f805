add_library(pixhist_kernels STATIC
    backend.c
    batch.c
    calibration.c
    results.c
    cpu/analyse.c
    cpu/backend.c
    cpu/pool.c
    cpu/readout.c
    cpu/searcher.c
    cpu/sorted.c
    no_cuda.c
)
target_link_libraries(pixhist_kernels PUBLIC pixhist_proto pixhist_support m)

# The first keeps the rounding equal to the GPU's; the others let loops with roots and branches vectorise.
set_source_files_properties(cpu/searcher.c PROPERTIES
                            COMPILE_OPTIONS "-ffp-contract=off;-fno-math-errno;-fno-trapping-math")
