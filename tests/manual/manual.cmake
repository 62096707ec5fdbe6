# Cuts each block of code out of the README and the manual, as manual/PAGE.NUMBER.LANGUAGE in the build folder.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})

foreach(page ${pages})
    get_filename_component(name ${page} NAME_WE)
    file(READ ${page} text)
    set(number 0)
    while(text MATCHES "\n```([a-z]*)\n([^`]*)```(.*)")
        math(EXPR number "${number} + 1")
        set(text "${CMAKE_MATCH_3}")
        set(code "${CMAKE_MATCH_2}")
        list(APPEND blocks ${PROJECT_BINARY_DIR}/manual/${name}.${number}.${CMAKE_MATCH_1})
        list(GET blocks -1 block)
        file(CONFIGURE OUTPUT ${block} CONTENT "@code@" @ONLY)
    endwhile()
endforeach()

sennet_test(manual_has_no_untested_code sh ${CMAKE_CURRENT_LIST_DIR}/blocks.sh ${PROJECT_SOURCE_DIR} ${blocks})
