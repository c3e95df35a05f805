add_library(pixhist_daemon STATIC
    counters.c
    latency.c
)
target_link_libraries(pixhist_daemon PUBLIC pixhist_kernels PkgConfig::ZMQ PkgConfig::JANSSON)
