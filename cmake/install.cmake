# The installed tree can be moved: nothing in it names the prefix.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sennet)

if(SKBUILD)
    # A wheel cannot hold symbolic links, and a process must load one copy of the library. So the wheel has the single
    # file libsennet.so.0, and no archive.
    set_property(TARGET sennet PROPERTY VERSION)
    set_target_properties(sennet_static PROPERTIES EXCLUDE_FROM_ALL ON)
    install(TARGETS sennet EXPORT sennet LIBRARY NAMELINK_SKIP)
    set(pc_library "-l:libsennet.so.${PROJECT_VERSION_MAJOR} -Wl,-rpath,\${pcfiledir}/..")
else()
    install(TARGETS sennet sennet_static EXPORT sennet)
    set(pc_library -lsennet)
endif()
install(DIRECTORY include/sennet TYPE INCLUDE)
install(EXPORT sennet NAMESPACE sennet:: FILE sennet-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(sennet-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/sennet-config.cmake cmake/sennet-add-kernels.cmake ${PROJECT_BINARY_DIR}/sennet-config-version.cmake
    DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/sennet.pc.in sennet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/sennet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
