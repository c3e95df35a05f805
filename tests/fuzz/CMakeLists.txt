# pixhist_fuzzer(NAME LIBRARY...) builds fuzz_NAME.c. `run` finds it by its folder in seeds/.
function(pixhist_fuzzer name)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

add_library(fuzz_settings OBJECT fake_files.c settings_check.c)
target_link_libraries(fuzz_settings PUBLIC pixhist_daemon)
target_link_options(fuzz_settings INTERFACE
    LINKER:--wrap=text_file_read,--wrap=key_read_file,--wrap=key_read_public)

pixhist_fuzzer(capture pixhist_cli)
pixhist_fuzzer(config fuzz_settings)
pixhist_fuzzer(events pixhist_kernels)
pixhist_fuzzer(key_file pixhist_net)
pixhist_fuzzer(knots pixhist_daemon)
pixhist_fuzzer(mask pixhist_daemon)
pixhist_fuzzer(overrides fuzz_settings)
pixhist_fuzzer(request fuzz_settings pixhist_control)
pixhist_fuzzer(results pixhist_cli)
pixhist_fuzzer(topic pixhist_daemon)
pixhist_fuzzer(tpx3 pixhist_cli)
