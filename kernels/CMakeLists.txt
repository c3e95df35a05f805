add_library(pixhist_kernels STATIC calibration.c)
target_link_libraries(pixhist_kernels PUBLIC pixhist_proto pixhist_support m)

target_sources(pixhist_kernels PRIVATE cpu/searcher.c)
# The first keeps the rounding equal to the GPU's; the others let loops with roots and branches vectorise.
set_source_files_properties(cpu/searcher.c PROPERTIES
                            COMPILE_OPTIONS "-ffp-contract=off;-fno-math-errno;-fno-trapping-math")
