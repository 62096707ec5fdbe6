// What the C++ examples share: reporting a failure, and using the software device where there is no GPU.
#pragma once

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sennet/sennet.hpp>
#include <sys/wait.h>

using namespace std::chrono_literals;

// Runs a function, and returns 0 if it returns true.
template <typename Function> int run(Function function) noexcept {
    setenv("SENNET_DRIVER", "auto", 0);
    try {
        return !function();
    } catch (const std::exception &failure) {
        std::fprintf(stderr, "%s\n", failure.what());
        return 1;
    }
}

// Runs two functions in two processes, and returns 0 if both return true. Both get the same name to meet under. CUDA
// does not survive a fork, so call this before any other use of sennet.
inline int run_both(bool (*first)(const std::string &name), bool (*second)(const std::string &name)) {
    std::string name = "example-" + std::to_string(getpid());
    pid_t child = fork();
    if (child <= 0)
        std::exit(child < 0 || run([&] { return second(name); }));
    int status = run([&] { return first(name); });
    if (status != 0)
        kill(child, SIGTERM);
    return status != 0 || waitpid(child, &status, 0) < 0 || status != 0;
}
