# Sets CMAKE_CUDA_ARCHITECTURES from what CMAKE_CUDA_COMPILER knows, unless the user has chosen.
set(oldest_gpu 75) # Turing.
# The GPUs inside Arm modules are not promised to run the machine code of other GPUs: Jetson Orin,
# Jetson Thor (101 in CUDA 12, 110 in CUDA 13) and GB10.
set(arm_gpus 87 101 110 121)

# Machine code also runs on the later GPUs of its major version: that of 80 on 86 and 89.
function(every_generation out known)
    set(chosen "")
    set(last_major "")
    foreach(gpu IN LISTS known)
        math(EXPR major "${gpu} / 10")
        if(gpu IN_LIST arm_gpus)
            if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
                list(APPEND chosen ${gpu}-real)
            endif()
        elseif(NOT major EQUAL last_major)
            list(APPEND chosen ${gpu}-real)
            set(last_major ${major})
        endif()
    endforeach()
    # Without -real the newest also gets PTX, which the driver compiles for later generations.
    string(REGEX REPLACE "-real$" "" chosen "${chosen}")
    set(${out} ${chosen} PARENT_SCOPE)
endfunction()

# With no GPU, or one that the toolkit does not know, the oldest PTX serves whatever turns up.
function(local_gpus out known)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE listing ERROR_QUIET TIMEOUT 30)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${listing}")
    string(REPLACE "." "" found "${found}")
    set(chosen "")
    foreach(gpu IN LISTS found)
        if(gpu IN_LIST known)
            list(APPEND chosen ${gpu}-real)
        else()
            list(APPEND chosen ${oldest_gpu})
        endif()
    endforeach()
    if(NOT chosen)
        set(chosen ${oldest_gpu})
    endif()
    list(REMOVE_DUPLICATES chosen)
    set(${out} ${chosen} PARENT_SCOPE)
endfunction()

function(known_gpus out)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE listing
                    COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "[0-9]+" known "${listing}")
    list(SORT known COMPARE NATURAL)
    list(FIND known ${oldest_gpu} first)
    list(SUBLIST known ${first} -1 known)
    set(${out} ${known} PARENT_SCOPE)
endfunction()

if(NOT "$ENV{CUDAARCHS}" STREQUAL "")
    set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "CUDA architectures")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    known_gpus(known)
    if(PIXHIST_LOCAL_GPU)
        local_gpus(CMAKE_CUDA_ARCHITECTURES "${known}")
        set(PIXHIST_ONLY_LOCAL_GPU ON)
    else()
        every_generation(CMAKE_CUDA_ARCHITECTURES "${known}")
    endif()
endif()
