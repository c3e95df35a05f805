add_executable(simulate_assembly simulate_assembly.c audit.c scan.c schedule.c storm.c world.c)
target_link_libraries(simulate_assembly PRIVATE pixhist_daemon)

if(PIXHIST_SANITIZE)
    add_test(NAME simulate_assembly COMMAND simulate_assembly 4000)
else()
    add_test(NAME simulate_assembly COMMAND simulate_assembly 50000)
endif()
# Rare meetings of faults: run changes while slots overflow, and duplicates from a module that is
# astray or held back.
foreach(seed 863639 1005432 1095135 1259944 1413040 1444410 2575351 2930793 3326957 3526497 3590610
             5040299)
    add_test(NAME simulate_seed_${seed} COMMAND simulate_assembly 1 ${seed})
endforeach()
set_tests_properties(simulate_assembly PROPERTIES TIMEOUT 600)
