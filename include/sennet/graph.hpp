/** @file
 * Graphs in C++: capturing work, and replaying it with frames in the place of stand-ins. */
#ifndef SENNET_GRAPH_HPP
#define SENNET_GRAPH_HPP

#include <initializer_list>
#include <sennet/buffer.hpp>

namespace sennet {

class graph : public owner<sn_graph> {
public:
    using owner::owner;
    explicit graph(sn_device on) { check(sn_graph_create(on, out())); }

    void write_dot(text path) const { check(sn_graph_write_dot(*this, path)); }
};

/** Gives the graph of what `work()` queues on the stream. If `work` throws, the capture still ends. */
template <typename Work> graph capture(sn_stream on, Work &&work) {
    graph captured;
    check(sn_capture_begin(on));
    try {
        std::forward<Work>(work)();
    } catch (...) {
        detail::ignore(sn_capture_end(on, captured.out()));
        throw;
    }
    check(sn_capture_end(on, captured.out()));
    return captured;
}

/** Pairs a stand-in with the buffer that one replay uses in its place. A frame needs a `buffer<const T>` stand-in. */
template <typename T, typename U> sn_binding binding(const buffer<T> &stand_in, const buffer<U> &bound) {
    static_assert(std::is_same_v<const T, const U>, "sennet::binding: the stand-in has another element type");
    static_assert(std::is_const_v<T> || !std::is_const_v<U>,
                  "sennet::binding: the graph may write to this stand-in; make it a buffer<const T>");
    return {stand_in.handle(), bound.handle()};
}

class executable : public owner<sn_executable> {
public:
    using owner::owner;
    explicit executable(sn_graph from) { check(sn_graph_instantiate(from, out())); }

    void launch(sn_stream on) const { check(sn_executable_launch(*this, on)); }
    void launch(std::initializer_list<sn_binding> bindings, sn_stream on) const {
        check(sn_executable_launch_bound(*this, bindings.begin(), bindings.size(), on));
    }
    void launch(const std::vector<sn_binding> &bindings, sn_stream on) const {
        check(sn_executable_launch_bound(*this, bindings.data(), bindings.size(), on));
    }
    void upload(sn_stream on) const { check(sn_executable_upload(*this, on)); }
    void update(sn_graph from) const { check(sn_executable_update(*this, from)); }
};

} // namespace sennet

#endif
