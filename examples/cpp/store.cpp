// A trainer puts weights in a store. A worker in another process maps them, and moves to the next version in place.
#include "example.hpp"

static sennet::parcel weights_of(float value, const sennet::stream &stream) {
    sennet::buffer<float> weights(stream.device(), 1024, SN_MEMORY_SHARED);
    weights.fill(value, stream);
    auto parcel = sennet::parcel::create();
    parcel.put_tensor("weights", weights, {32, 32});
    return parcel;
}

static bool train(const std::string &name) {
    sennet::store_server server(name); // Usually `sennet store serve` does this.
    sennet::store store(name);
    sennet::stream stream(sennet::device(0));
    store.put("model", weights_of(1, stream));
    store.get("started", 60s);
    store.put("model", weights_of(2, stream));
    store.get("updated", 60s);
    for (const char *key : {"model", "started", "updated"})
        store.remove(key); // An empty store leaves no journal behind.
    return true;
}

static bool work(const std::string &name) {
    sennet::store store(name, 60s);
    sennet::device device(0);
    sennet::stream stream(device);
    sennet::attached model = store.attach("model", device, 60s);
    auto weights = model.get_tensor<const float>("weights");
    float before = weights.download(stream).back();
    store.put("started", sennet::parcel::create());

    model.update(60s); // `weights` keeps its address.
    float after = weights.download(stream).back();
    store.put("updated", sennet::parcel::create());
    std::printf("the weights were %g, and are now %g\n", before, after);
    return before == 1 && after == 2;
}

int main() {
    return run_both(train, work);
}
