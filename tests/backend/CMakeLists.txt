add_library(pixhist_rig STATIC drawn.c expect.c expect_maps.c reference.c rig.c traffic.c)
target_link_libraries(pixhist_rig PUBLIC pixhist_kernels PkgConfig::CMOCKA)

# Each program takes the back end as its argument, and skips "cuda" where there is no GPU.
foreach(name test_histograms test_sums)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE pixhist_rig)
    foreach(backend cpu cuda)
        add_test(NAME ${name}_${backend} COMMAND ${name} ${backend})
        set_tests_properties(${name}_${backend} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
    endforeach()
endforeach()

add_executable(search_histograms search_histograms.c)
target_link_libraries(search_histograms PRIVATE pixhist_rig)
