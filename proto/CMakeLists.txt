# Compiled once: the programs link it statically, and libpixhist is what gets installed.
add_library(pixhist_proto_objects OBJECT cbor_reader.c cbor_writer.c events.c)
target_include_directories(pixhist_proto_objects PUBLIC include)
target_link_libraries(pixhist_proto_objects PUBLIC PkgConfig::CBOR)

# With the tables that only the programs use.
add_library(pixhist_proto STATIC counters.c decode.c fields.c)
target_link_libraries(pixhist_proto PUBLIC pixhist_proto_objects pixhist_support)
