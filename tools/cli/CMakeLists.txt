# Everything but main(), so that tests and fuzzers can link it. One file a line.
add_library(pixhist_cli STATIC
    bench/bench.c
    bench/expected.c
    bench/figures.c
    bench/sections.c
    bench/sections_ring.c
    bench/sections_shm.c
    bench/sections_udp.c
    bench/sections_wire.c
    bench/trial.c
    bench/trial_bare.c
    bench/trial_daemon.c
    bench/trial_ring.c
    capture/capture.c
    capture/pull_socket.c
    capture_file.c
    ctl/ctl.c
    ctl/snapshot_file.c
    ctl/summary.c
    feed/binning.c
    feed/feed.c
    feed/frame_sender.c
    feed/framer.c
    feed/group.c
    feed/handoff.c
    feed/pipeline.c
    feed/receipt.c
    feed/slices.c
    feed/source.c
    feed/summary.c
    feed/timeline.c
    feed/tpx3.c
    json_text.c
    keygen.c
    loadgen/child_daemon.c
    loadgen/faults.c
    loadgen/frame_times.c
    loadgen/in_place.c
    loadgen/lane_sender.c
    loadgen/load.c
    loadgen/load_options.c
    loadgen/loss_bound.c
    loadgen/message_cache.c
    loadgen/report.c
    loadgen/scatter.c
    loadgen/scene.c
    loadgen/scene_fill.c
    loadgen/score.c
    loadgen/send_log.c
    loadgen/sender.c
    loadgen/verifier.c
    nexus/history.c
    nexus/nexus.c
    nexus/objects.c
    nexus/plot.c
    nexus/recording.c
    nexus/row.c
    nexus/series.c
    options.c
    push_socket.c
    record/gatherer.c
    record/record.c
    record/record_options.c
    record/recorder.c
    replay.c
    sim.c
    soak/memory.c
    soak/soak.c
    status_reply.c
    stop.c
    view/control_routes.c
    view/relay.c
    view/response.c
    view/view.c
    watch/picture.c
    watch/vitals.c
    watch/watch.c
)
target_link_libraries(pixhist_cli PUBLIC pixhist_config pixhist_net pixhist_sender pixhist_proto m)

# The viewer's page. civetweb's own CMake files want its server program too, so they are not used.
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)
file(GLOB page_files CONFIGURE_DEPENDS view/page/*)
add_custom_command(OUTPUT page_files.c
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/view/page -DOUTPUT=page_files.c
            -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS ${page_files} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake VERBATIM)
target_sources(pixhist_cli PRIVATE page_files.c)
target_link_libraries(pixhist_cli PUBLIC ${CIVETWEB_LIBRARY})

# Recordings. Only HDF5's C library is linked, and only into this program.
pkg_check_modules(HDF5 REQUIRED IMPORTED_TARGET hdf5)
target_link_libraries(pixhist_cli PRIVATE PkgConfig::HDF5)

add_executable(pixhist main.c)
target_link_libraries(pixhist PRIVATE pixhist_cli)
