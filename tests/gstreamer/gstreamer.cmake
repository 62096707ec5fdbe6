# Each file of tests is one CTest test. They run with the Python package that python.cmake builds.
if(NOT TARGET gstsennet)
    sennet_skipped_test(gstreamer "there is no GStreamer of 1.24 or later")
    return()
endif()
pkg_get_variable(gstreamer_prefix gstreamer-1.0 prefix)
file(GLOB gstreamer_tests CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/test_*.py)
foreach(file ${gstreamer_tests})
    string(REGEX REPLACE ".*/test_(.*).py" "gstreamer_\\1" name ${file})
    sennet_test(${name} ${develop} ${skips}/run_pytest.py -q ${file})
    set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED python TIMEOUT 600 COST 400
        ENVIRONMENT "BUILT=${PROJECT_BINARY_DIR};GSTREAMER_TOOLS=${gstreamer_prefix}/bin")
endforeach()
