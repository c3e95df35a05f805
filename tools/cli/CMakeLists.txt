# Everything but main(), so that tests and fuzzers can link it. One file a line.
add_library(pixhist_cli STATIC
    client.c
    keygen.c
    options.c
    peaks_frame.c
    stop.c
)
target_link_libraries(pixhist_cli PUBLIC pixhist_proto pixhist_support PkgConfig::ZMQ
                                         PkgConfig::JANSSON m)

add_executable(pixhist main.c)
target_link_libraries(pixhist PRIVATE pixhist_cli)
