cmake_minimum_required(VERSION 3.25)
project(pixhist VERSION 0.1.0 DESCRIPTION "Real-time detector histogram streaming daemon"
        LANGUAGES C)

option(PIXHIST_CUDA "Build the CUDA back end if a toolkit is found" ON)
option(PIXHIST_LOCAL_GPU "Compile for this host's GPUs only, not for every generation" OFF)
option(PIXHIST_WERROR "Treat warnings as errors" OFF)
set(PIXHIST_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Flags.cmake)
include(cmake/Cuda.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(CBOR REQUIRED IMPORTED_TARGET libcbor)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

add_subdirectory(proto)
add_subdirectory(support)
add_subdirectory(sender)
add_subdirectory(kernels)
add_subdirectory(daemon)
add_subdirectory(tools/cli)
add_subdirectory(packaging)
add_subdirectory(examples)

pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(CMOCKA_FOUND)
    enable_testing()
    add_subdirectory(tests)
endif()
