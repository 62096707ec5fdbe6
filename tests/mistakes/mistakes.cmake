# Arguments that can only be mistakes must not compile, and all others must, with each compiler.
set(check sh ${CMAKE_CURRENT_LIST_DIR}/check.sh)
set(strict -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
sennet_test(mistakes_do_not_compile_with_gcc ${check} c gcc -std=c11 ${strict})
sennet_test(mistakes_do_not_compile_with_clang ${check} c clang -std=c11 -O1 ${strict})
sennet_test(mistakes_do_not_compile_with_gxx ${check} c++ g++ -xc++ -std=c++11 ${strict})
sennet_test(mistakes_do_not_compile_with_clangxx ${check} c++ clang++ -xc++ -std=c++17 -O1 ${strict})
sennet_test(mistakes_do_not_compile_with_nvcc ${check} cuda ${NVCC} -x cu --extended-lambda)
