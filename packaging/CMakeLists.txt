# What `cmake --install` puts in place, and the Debian package made from it.
include(CMakePackageConfigHelpers)
set(share ${CMAKE_INSTALL_DATADIR})
set(root ${PROJECT_SOURCE_DIR})

install(TARGETS pixhistd pixhist)
if(PIXHIST_ONLY_LOCAL_GPU)
    install(CODE [[message(WARNING "This build has machine code for one host's GPUs only. "
                   "For other hosts, configure with -DPIXHIST_LOCAL_GPU=OFF and build again.")]])
endif()

install(TARGETS libpixhist EXPORT pixhist)
install(DIRECTORY ${root}/proto/include/ TYPE INCLUDE)
set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pixhist)
install(EXPORT pixhist NAMESPACE pixhist:: FILE pixhist-config.cmake DESTINATION ${cmake_dir})
write_basic_package_version_file(pixhist-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/pixhist-config-version.cmake DESTINATION ${cmake_dir})

install(CODE "set(version ${PROJECT_VERSION})
              set(bindir [[${CMAKE_INSTALL_BINDIR}]])
              set(libdir [[${CMAKE_INSTALL_LIBDIR}]])
              set(includedir [[${CMAKE_INSTALL_INCLUDEDIR}]])
              set(scratch [[${CMAKE_CURRENT_BINARY_DIR}]])")
install(SCRIPT Install.cmake)
install(FILES systemd/pixhist.sysusers DESTINATION lib/sysusers.d RENAME pixhist.conf)

install(DIRECTORY ${root}/config/ DESTINATION ${share}/pixhist/config)
install(DIRECTORY prometheus DESTINATION ${share}/pixhist FILES_MATCHING PATTERN *.rules.yml)
install(FILES ${root}/README.md TYPE DOC OPTIONAL)
install(FILES ${root}/LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY ${root}/docs TYPE DOC)
install(DIRECTORY ${root}/examples TYPE DOC OPTIONAL FILES_MATCHING PATTERN *.c)

foreach(program pixhist pixhistd)
    install(FILES completion/pixhist.bash DESTINATION ${share}/bash-completion/completions
            RENAME ${program})
endforeach()
install(FILES completion/pixhist.zsh DESTINATION ${share}/zsh/vendor-completions RENAME _pixhist)

# The man pages take their options from the programs, which must therefore run here.
find_program(SCDOC scdoc)
if(NOT SCDOC OR CMAKE_CROSSCOMPILING OR PIXHIST_SANITIZE)
    message(STATUS "pixhist: no man pages and no Debian package; they need scdoc and a plain build")
    return()
endif()
file(GLOB man_sources CONFIGURE_DEPENDS man/*)
add_custom_command(OUTPUT man/man1/pixhist.1.gz
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/man/build ${SCDOC} $<TARGET_FILE_DIR:pixhist> man
    DEPENDS pixhist pixhistd ${man_sources} ${root}/config/pixhistd.conf
    COMMENT "Writing the man pages" VERBATIM)
add_custom_target(man ALL DEPENDS man/man1/pixhist.1.gz)
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/man/ TYPE MAN)

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "The pixhist project")
set(CPACK_PACKAGE_DESCRIPTION
    "pixhistd turns the events of a pixel detector into histograms and peaks for
each pixel, frame by frame, on a GPU or the CPU, and publishes them over
ZeroMQ. The package also has the pixhist command, and libpixhist with its
headers.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd | systemd-standalone-sysusers | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA debian/*)
include(CPack)
