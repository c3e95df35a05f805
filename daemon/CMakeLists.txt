add_library(pixhist_daemon STATIC
    counters.c
    doorman.c
    latency.c
    port.c
)
target_link_libraries(pixhist_daemon PUBLIC pixhist_kernels PkgConfig::ZMQ PkgConfig::JANSSON)
