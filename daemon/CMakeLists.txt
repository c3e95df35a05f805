add_library(pixhist_daemon STATIC
    assembly.c
    breakaway.c
    collector.c
    counters.c
    coverage.c
    doorman.c
    engine.c
    exporter.c
    intake.c
    lane.c
    latency.c
    lineup.c
    pipeline.c
    plan.c
    port.c
    publisher.c
    report.c
    ring.c
    streaks.c
    summary.c
    topics.c
    window.c
)
target_link_libraries(pixhist_daemon PUBLIC pixhist_kernels PkgConfig::ZMQ PkgConfig::JANSSON)

pkg_check_modules(CONFIG REQUIRED IMPORTED_TARGET libconfig)
target_link_libraries(pixhist_daemon PUBLIC PkgConfig::CONFIG)
target_sources(pixhist_daemon PRIVATE
    settings.c
    config/csv.c
    config/endpoint.c
    config/given.c
    config/knots.c
    config/print.c
    config/rules.c
    config/screen.c
    config/table.c
    config/text_file.c
    config/value.c
)

# The main thread's side, which `pixhist` has no use for.
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)
add_library(pixhist_service STATIC
    service/caller.c
    service/configuration.c
    service/metrics.c
    service/request.c
    service/service.c
    service/signals.c
    service/snapshots.c
    service/status.c
    service/systemd.c
)
target_link_libraries(pixhist_service PUBLIC pixhist_daemon PkgConfig::SYSTEMD ${CIVETWEB_LIBRARY})

add_executable(pixhistd main.c)
target_link_libraries(pixhistd PRIVATE pixhist_service)
