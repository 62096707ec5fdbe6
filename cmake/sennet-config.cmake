include("${CMAKE_CURRENT_LIST_DIR}/sennet-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/sennet-add-kernels.cmake")
