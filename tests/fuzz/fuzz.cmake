if(SENNET_SANITIZE MATCHES fuzzer)
    add_executable(fuzz_parcel fuzz/parcel.c $<TARGET_OBJECTS:sennet_objects>)
    target_link_libraries(fuzz_parcel sennet_objects -fsanitize=fuzzer)
endif()
