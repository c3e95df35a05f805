add_library(pixhist_support STATIC copy.c error.c latency_histogram.c log.c memory.c thread.c)
target_link_libraries(pixhist_support PUBLIC Threads::Threads)

add_library(pixhist_net STATIC
    net/client.c
    net/client_request.c
    net/curve_auth.c
    net/curve_keys.c
    net/endpoint.c
    net/socket.c
    net/udp_receiver.c
    net/udp_socket.c
)
target_link_libraries(pixhist_net PUBLIC pixhist_support PkgConfig::ZMQ PkgConfig::JANSSON)
