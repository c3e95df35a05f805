# pixhist_test(NAME LIBRARY...) builds NAME.c into a cmocka program. Exit status 77 is a skip.
function(pixhist_test name)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE PkgConfig::CMOCKA ${ARGN})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

add_subdirectory(unit)
add_subdirectory(backend)
add_subdirectory(simulation)

# Its own engine_*() come first, so the linker leaves the real ones out.
add_executable(pixhistd_faulty ${PROJECT_SOURCE_DIR}/daemon/main.c system/faulty_engine.c)
target_link_libraries(pixhistd_faulty PRIVATE pixhist_control)
add_executable(pixhistd_faulty_gpu ${PROJECT_SOURCE_DIR}/daemon/main.c system/faulty_gpu.c)
target_link_libraries(pixhistd_faulty_gpu PRIVATE pixhist_control)

add_library(spy MODULE system/spy.c)
set_target_properties(spy PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

if(PIXHIST_SANITIZE MATCHES "fuzzer")
    add_subdirectory(fuzz)
endif()
