# The package is built once, as a wheel, and each file of tests is one CTest test.
set(develop sh ${PROJECT_SOURCE_DIR}/python/develop.sh ${PROJECT_BINARY_DIR}/python)
sennet_test(python_builds ${develop} install)
set_tests_properties(python_builds PROPERTIES FIXTURES_SETUP python TIMEOUT 600 COST 1000)

file(GLOB python_tests CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/test_*.py)
foreach(file ${python_tests})
    string(REGEX REPLACE ".*/test_(.*).py" "python_\\1" name ${file})
    sennet_test(${name} ${develop} ${skips}/run_pytest.py -q ${file})
    set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED python TIMEOUT 600 COST 500
        ENVIRONMENT "BUILT=${PROJECT_BINARY_DIR}")
endforeach()
set_property(TEST python_numpy APPEND PROPERTY ENVIRONMENT SENNET_DRIVER=soft)
# These measure the GPU's memory.
set_tests_properties(python_models python_modules_alone python_region_alone PROPERTIES RUN_SERIAL ON)
