# Each folder's kernels.cu is used in two ways: a GPU loads the committed kernels.ptx, which `make ptx` regenerates, and
# the software device loads a host build. A target that links to NAME gets the two paths as KERNELS_PTX and KERNELS_SOFT.
find_program(NVCC nvcc PATHS /usr/local/cuda/bin)
find_program(GXX g++)
if(NOT GXX)
    set(NVCC nvcc-with-g++-NOTFOUND) # nvcc needs g++ even to make PTX.
endif()
add_custom_target(ptx)

function(sennet_kernels name)
    set(here ${CMAKE_CURRENT_SOURCE_DIR})
    set_source_files_properties(kernels.cu PROPERTIES LANGUAGE C COMPILE_OPTIONS "-xc;-O2")
    add_library(${name}_soft MODULE kernels.cu)
    target_include_directories(${name}_soft PRIVATE ${PROJECT_SOURCE_DIR}/include)
    add_library(${name} INTERFACE)
    add_dependencies(${name} ${name}_soft)
    target_compile_definitions(${name} INTERFACE
        KERNELS_PTX="${here}/kernels.ptx" KERNELS_SOFT="$<TARGET_FILE:${name}_soft>")
    sennet_ptx(${name} ${here})
endfunction()

# nvcc 13 targets nothing older than compute capability 7.5, and marks PTX with its own version, which older drivers
# refuse. These kernels need neither, so the PTX is marked for 5.0 and CUDA 12.0. .ci/old-gpus checks that this is true.
function(sennet_ptx name here)
    add_custom_target(${name}_ptx
        COMMAND ${NVCC} -ptx -arch=compute_75 -I${PROJECT_SOURCE_DIR}/include ${here}/kernels.cu -o ${here}/kernels.ptx
        COMMAND sed -i -e "s/^.version .*/.version 8.0/" -e "s/^.target .*/.target sm_50/" -e "/^\\/\\//d"
            ${here}/kernels.ptx
        COMMAND ${NVCC} -cubin -arch=sm_75 ${here}/kernels.ptx -o checked.cubin VERBATIM)
    add_dependencies(ptx ${name}_ptx)
endfunction()

sennet_ptx(python ${PROJECT_SOURCE_DIR}/python/sennet)
