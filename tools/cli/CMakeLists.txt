# Everything but main(), so that tests and fuzzers can link it. One file a line.
add_library(pixhist_cli STATIC
    bench.c
    bench/sheet.c
    bench/trial.c
    bench/trial_ring.c
    bench/trial_wire.c
    capture.c
    capture_file.c
    client.c
    ctl.c
    inlet.c
    keygen.c
    options.c
    outlet.c
    peaks_frame.c
    replay.c
    sim.c
    sim/faults.c
    sim/feed.c
    sim/load.c
    sim/load_options.c
    sim/report.c
    sim/scene.c
    sim/scene_fill.c
    sim/score.c
    sim/sender.c
    sim/stock.c
    sim/verifier.c
    soak.c
    soak/child.c
    soak/memory.c
    status_reply.c
    stop.c
    view.c
    view_feed.c
    watch.c
    watch/picture.c
    watch/vitals.c
)
target_link_libraries(pixhist_cli PUBLIC pixhist_daemon pixhist_proto pixhist_support PkgConfig::ZMQ
                                         PkgConfig::JANSSON m)

# The viewer's page. civetweb's own CMake files want its server program too, so they are not used.
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)
file(GLOB page_files CONFIGURE_DEPENDS page/*)
add_custom_command(OUTPUT view_page.c
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/page -DOUTPUT=view_page.c
            -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS ${page_files} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake VERBATIM)
target_sources(pixhist_cli PRIVATE view_page.c)
target_link_libraries(pixhist_cli PUBLIC ${CIVETWEB_LIBRARY})

# Recordings. Only HDF5's C library is linked, and only into this program.
pkg_check_modules(HDF5 REQUIRED IMPORTED_TARGET hdf5)
target_sources(pixhist_cli PRIVATE record.c record/nexus.c record/recorder.c record/recording.c
                                   record/series.c)
target_link_libraries(pixhist_cli PRIVATE PkgConfig::HDF5)

add_executable(pixhist main.c)
target_link_libraries(pixhist PRIVATE pixhist_cli)
