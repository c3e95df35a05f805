add_library(pixhist_support STATIC copy.c error.c keys.c log.c thread.c)
target_link_libraries(pixhist_support PUBLIC Threads::Threads PkgConfig::ZMQ)
