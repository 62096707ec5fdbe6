# Using an installed sennet in each way that a user can.
foreach(check c_headers cxx_headers cmake_package fetch_content add_kernels pkg_config getting_started ffmpeg exports)
    sennet_test(installed_${check}
        sh ${CMAKE_CURRENT_LIST_DIR}/installed.sh ${check} ${PROJECT_BINARY_DIR} ${CMAKE_C_COMPILER})
endforeach()
