pkg_check_modules(CONFIG REQUIRED IMPORTED_TARGET libconfig)
add_library(pixhist_config STATIC
    config/backend_settings.c
    config/calibration_file.c
    config/cross_checks.c
    config/csv.c
    config/libconfig_guard.c
    config/map_settings.c
    config/mask_file.c
    config/print.c
    config/settings.c
    config/sources.c
    config/table.c
    config/text_file.c
    config/value.c
)
target_link_libraries(pixhist_config PUBLIC pixhist_kernels pixhist_net PkgConfig::CONFIG)

# The stages that a frame passes, and their wiring.
add_library(pixhist_daemon STATIC
    assembly/assembly.c
    assembly/backlog.c
    assembly/builder.c
    assembly/front_ends.c
    assembly/numbering.c
    assembly/open_frames.c
    assembly/out_of_step.c
    assembly/pixel_coverage.c
    assembly/ring.c
    compute/bulk_readout.c
    compute/collector.c
    compute/live_settings.c
    compute/messages.c
    compute/submitter.c
    compute/sum_window.c
    compute/summary.c
    engine.c
    ingest/transport.c
    ingest/udp.c
    ingest/zmq.c
    publish/encode.c
    publish/publisher.c
    publish/subscriptions.c
)
target_link_libraries(pixhist_daemon PUBLIC pixhist_config)

pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)
add_library(pixhist_control STATIC
    control/main_loop.c
    control/metrics.c
    control/queries.c
    control/reload.c
    control/request.c
    control/router.c
    control/signals.c
    control/status.c
    control/systemd.c
)
target_link_libraries(pixhist_control PUBLIC pixhist_daemon PkgConfig::SYSTEMD ${CIVETWEB_LIBRARY})

add_executable(pixhistd main.c)
target_link_libraries(pixhistd PRIVATE pixhist_control)
