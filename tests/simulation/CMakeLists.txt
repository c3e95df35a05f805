add_executable(simulate_assembly simulate_assembly.c audit.c schedule.c world.c)
target_link_libraries(simulate_assembly PRIVATE pixhist_daemon)

if(PIXHIST_SANITIZE)
    add_test(NAME simulate_assembly COMMAND simulate_assembly 10000)
else()
    add_test(NAME simulate_assembly COMMAND simulate_assembly 100000)
endif()
set_tests_properties(simulate_assembly PROPERTIES TIMEOUT 600)
