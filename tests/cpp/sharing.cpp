// Parcels and the store.
#include "harness.hpp"

#include <sstream>

static sennet::parcel weights_of(const floats &values) {
    auto parcel = sennet::parcel::create();
    parcel.put_tensor("weights", sennet::buffer(values, stream, SN_MEMORY_SHARED), {values.size()});
    return parcel;
}

TEST(cpp_parcel_carries_typed_tensors_over_a_socket) {
    sennet::listener listener("meeting");
    sennet::descriptor near = sennet::listener::connect("meeting", 20s), far = listener.accept(20s);
    sennet::buffer values(std::vector<int16_t>{1, 2, 3, 4, 5, 6}, stream, SN_MEMORY_SHARED);
    auto sent = sennet::parcel::create();
    sn_export_options read_only{};
    read_only.read_only = 1;
    sent.put_tensor("grid", values, {2, 3}, read_only);
    sent.put_bytes("note", std::string("a\0b", 3));
    sent.put_metadata("step", "7");
    THROWS(SN_LIMIT, "9 dimensions", sent.put_tensor("deep", values, std::vector<uint64_t>(9, 1)));
    sent.send(near);

    auto parcel = sennet::parcel::receive(far, 20s);
    auto grid = parcel.get_tensor<const int16_t>("grid");
    CHECK(grid.info().element == SN_I16 && grid.info().shape[1] == 3 && grid.download(stream).at(5) == 6);
    CHECK(parcel.get_bytes("note") == std::string("a\0b", 3));
    auto items = parcel.copy().items();
    CHECK(items.size() == 2 && items[0].name == "grid" && items[1].name == "note" && items[1].kind == SN_ITEM_BYTES);
    CHECK(parcel.describe_tensor(items[0].name).shape[0] == 2);
    CHECK(parcel.metadata().size() == 1 && parcel.metadata().at("step") == "7");
    CHECK(parcel.copy().get_buffer<int>("grid").size() == 3);
    THROWS(SN_INVALID_ARGUMENT, "holds int16, not uint16", parcel.get_tensor<const uint16_t>("grid"));
    THROWS(SN_DENIED, "buffer<const T>", parcel.get_tensor<int16_t>("grid"));
}

TEST(cpp_store_gives_versions_and_attachments) {
    sennet::store_server server("store");
    sennet::store store(nullptr);
    std::string path = std::string(folder) + "/model.safetensors";
    weights_of({1, 2}).save(path);
    uint64_t first = store.load("model", device, path).version();
    sennet::attached model = store.attach("model");
    auto weights = model.get_tensor<const float>("weights");
    CHECK(weights.download(stream) == floats{1, 2} && model.parcel().version() == first);
    THROWS(SN_TIMEOUT, "", store.get("model", first, 1ms));

    uint64_t second = store.put("model", weights_of({3, 4}));
    CHECK(model.update(20s) == second && weights.download(stream) == floats{3, 4});
    CHECK(store.get("model").version() == second && store.stats().key_count == 1);
    store.remove("model");
    THROWS(SN_NOT_FOUND, "model", store.get("model", 0s));
    server.wait(0s);
}

TEST(cpp_store_callbacks_let_no_exception_cross_c) {
    sennet::store_server server("store");
    sennet::store store("store"), next("store");
    PASSES_MISHAP_ON(store.get_or_make("a", []() -> sennet::parcel { throw mishap(); }));
    // This would time out if the first client were still the maker.
    sennet::entry made = next.get_or_make(
        "a", [] { return weights_of({1}); }, 20s);
    CHECK(store.get_or_make("a", []() -> sennet::parcel { throw mishap(); }).version() == made.version());
    store.put("b", made);

    auto listed = store.list(20s);
    CHECK(listed.size() == 2 && listed[0].key == "a" && listed[0].version == made.version() && listed[1].key == "b");
    CHECK(listed[0].holders.at(0) == getpid() && listed[1].holders.empty());

    static const auto give_up = []() noexcept { return false; };
    store.set_wait_callback(give_up);
    THROWS(SN_INTERRUPTED, "", store.get("missing", 20s));
}

TEST(cpp_manual_makes_a_key_once) {
    sennet::store_server server("store");
    floats values{1, 2, 3};
#include "manual/cpp.4.cpp"
    CHECK(weights.download(stream) == values);
    std::ostringstream out;
#include "manual/cpp.5.cpp"
    CHECK(out.str() == "model takes 2097152 bytes\nweights has rank 1\n");
}
