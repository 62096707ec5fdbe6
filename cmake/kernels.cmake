# Each folder's kernels.cu is used two ways: as the committed kernels.ptx on a GPU, and built here for the software
# device. Targets that link to NAME get their paths as KERNELS_PTX and KERNELS_SOFT.
find_program(NVCC nvcc PATHS /usr/local/cuda/bin)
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

function(sennet_ptx name here)
    # nvcc marks PTX with its own version, which older drivers refuse. ptxas checks that the code fits CUDA 12.0's.
    add_custom_target(${name}_ptx
        COMMAND ${NVCC} -ptx -arch=compute_75 -I${PROJECT_SOURCE_DIR}/include ${here}/kernels.cu -o ${here}/kernels.ptx
        COMMAND sed -i -e "s/^.version .*/.version 8.0/" -e "/^\\/\\//d" ${here}/kernels.ptx
        COMMAND ${NVCC} -cubin -arch=sm_75 ${here}/kernels.ptx -o checked.cubin VERBATIM)
    add_dependencies(ptx ${name}_ptx)
endfunction()

sennet_ptx(python ${PROJECT_SOURCE_DIR}/python/sennet)
