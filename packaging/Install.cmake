# Runs at install time, since `cmake --install --prefix` and CPack choose the prefix only then.
# CMakeLists.txt sets version, bindir, libdir, includedir and scratch.
get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
foreach(folder bindir libdir includedir)
    cmake_path(ABSOLUTE_PATH ${folder} BASE_DIRECTORY "${prefix}")
endforeach()
if(prefix MATCHES "^/(usr|usr/local)?$")
    set(config_dir /etc/pixhist)
else()
    set(config_dir "${prefix}/etc/pixhist")
endif()

# Two installations from one build may run at once.
string(MD5 target "$ENV{DESTDIR}${prefix}")
string(APPEND scratch "/${target}")

# file(INSTALL) passes over a file whose time is unchanged to the second, whatever it holds.
macro(install_filled template destination name)
    configure_file("${CMAKE_CURRENT_LIST_DIR}/${template}" "${scratch}/${name}" @ONLY)
    file(REMOVE "$ENV{DESTDIR}${destination}/${name}")
    file(INSTALL "${scratch}/${name}" DESTINATION "${destination}")
    file(REMOVE_RECURSE "${scratch}")
endmacro()

install_filled(pixhist.pc.in "${libdir}/pkgconfig" pixhist.pc)
foreach(bridge kafka epics)
    install_filled(systemd/pixhist-bridge@.service.in "${prefix}/lib/systemd/system"
                   pixhist-${bridge}@.service)
endforeach()

set(description "pixhist histogram daemon")
set(config_name pixhistd)
set(identifier pixhistd)
set(folder pixhist)
install_filled(systemd/pixhistd.service.in "${prefix}/lib/systemd/system" pixhistd.service)

set(description "pixhist histogram daemon (%i)")
set(config_name %i)
set(identifier pixhistd@%i)
set(folder pixhist-%i)
install_filled(systemd/pixhistd.service.in "${prefix}/lib/systemd/system" pixhistd@.service)

if(EXISTS "$ENV{DESTDIR}${config_dir}/pixhistd.conf")
    message(STATUS "Keeping: $ENV{DESTDIR}${config_dir}/pixhistd.conf")
else()
    file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/../config/pixhistd.conf" DESTINATION "${config_dir}")
endif()
