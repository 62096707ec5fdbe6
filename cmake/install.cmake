# The installed tree can be moved: nothing in it names the prefix.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sennet)

install(TARGETS sennet sennet_static EXPORT sennet)
install(DIRECTORY include/sennet TYPE INCLUDE)
install(EXPORT sennet NAMESPACE sennet:: FILE sennet-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(sennet-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/sennet-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/sennet.pc.in sennet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/sennet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
