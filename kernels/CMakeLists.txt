add_library(pixhist_kernels STATIC calibration.c)
target_link_libraries(pixhist_kernels PUBLIC pixhist_proto pixhist_support m)
