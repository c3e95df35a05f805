# Built as a user would: against the shared library, with nothing else of the tree.
add_executable(example-front-end front_end.c)
target_link_libraries(example-front-end PRIVATE libpixhist)
add_executable(example-subscriber subscriber.c)
target_link_libraries(example-subscriber PRIVATE libpixhist PkgConfig::ZMQ)
