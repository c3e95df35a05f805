# Compiled once: the tools link it statically, and libpixhist is what gets installed.
add_library(pixhist_sender_objects OBJECT
    cutter.c
    sender.c
    udp.c
    zmq.c
)
target_link_libraries(pixhist_sender_objects PUBLIC pixhist_net pixhist_proto_objects)

add_library(pixhist_sender STATIC)
target_link_libraries(pixhist_sender PUBLIC pixhist_sender_objects pixhist_proto)

add_library(libpixhist SHARED $<TARGET_OBJECTS:pixhist_proto_objects>
                              $<TARGET_OBJECTS:pixhist_sender_objects>)
target_link_libraries(libpixhist PRIVATE PkgConfig::CBOR pixhist_net)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(libpixhist PRIVATE LINKER:--version-script=${exports},--as-needed)
target_include_directories(libpixhist PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/proto/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(libpixhist PROPERTIES OUTPUT_NAME pixhist EXPORT_NAME pixhist
                      VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/proto)
