/* Runs the C code of the README and the manual. Each test declares the variables that its block of code assumes. */
#include "checkpoints.h"
#include "frames.h"
#include "pictures.h"
#include "stores.h"

static const size_t words = FRAME_SIZE / sizeof(uint32_t);

PEER(readme_producer) {
    sn_producer producer;
    sn_buffer frame;
    sn_kernel render = kernel_named("write_pattern");
    sn_launch_config config = {sizeof config, .grid = {2}, .block = {64}};
    size_t frame_size = FRAME_SIZE, pixels = words;
#include "manual/README.2.c"
}

TEST(readme_passes_its_frames) {
    struct peer peer = peer_start(readme_producer);
    sn_consumer consumer;
    sn_buffer frame;
    SN_SCOPED sn_buffer results = new_counter();
    sn_kernel detect = kernel_named("check_pattern");
    sn_launch_config config = {sizeof config, .grid = {2}, .block = {64}};
    size_t pixels = words;
#include "manual/README.3.c"
    CHECK(strstr(sn_last_error(), "has ended"));
    EQUAL(read_counter(results, stream), 0);
    peer_finish(peer);
}

static void readme_worker(void) {
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_parcel model = {0};
    SN_SCOPED sn_buffer weights = {0};
#include "manual/README.4.c"
    expect_data(model, "shared.weight", 0, size_of(weights));
}

PEER(readme_first_worker) {
    readme_worker();
}

TEST(readme_loads_a_model_once) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel first = {0}, second = {0};
    uint64_t loaded, current;
    enter_folder();
    CHECK(mkdir("t5-small", 0700) == 0);
    write_checkpoint("t5-small/model.safetensors", "{" TENSOR("shared.weight", "F16", "2,3", 0, 12) "}", 12);
    peer_finish(peer_start(readme_first_worker));
    OK(sn_store_get(store, "t5", 0, 0, &first, &loaded));
    readme_worker();
    OK(sn_store_get(store, "t5", 0, 0, &second, &current));
    EQUAL(current, loaded);
}

PEER(manual_sender) {
    SN_SCOPED sn_parcel parcel = {0};
    SN_SCOPED sn_buffer weights = new_buffer(SN_MEMORY_SHARED, KiB);
    int socket = PARENT;
    write_pattern(weights, 1, stream);
#include "manual/sharing.1.c"
}

TEST(manual_passes_its_parcel) {
    struct peer peer = peer_start(manual_sender);
    SN_SCOPED sn_parcel parcel = {0};
    SN_SCOPED sn_buffer weights = {0};
    int socket = peer.socket;
#include "manual/sharing.2.c"
    CHECK(has_pattern(weights, 1));
    peer_finish(peer);
}

TEST(manual_copies_tied_tensors) {
    SN_SCOPED sn_parcel parcel = {0}, snapshot = {0};
    SN_SCOPED sn_buffer weights = new_buffer(SN_MEMORY_SHARED, KiB), head = {0}, embedding = {0};
    write_pattern(weights, 1, stream);
    OK(sn_parcel_create(&parcel));
#include "manual/sharing.3.c"
    OK(sn_parcel_get_buffer(snapshot, "embedding", NULL, &embedding));
    CHECK(has_pattern(head, 1) && address_of(head) == address_of(embedding) && info.strides[0] == 32);
}

TEST(manual_loads_and_saves_a_model) {
    SN_SCOPED sn_parcel parcel = {0};
    SN_SCOPED sn_buffer weights = {0};
    enter_folder();
    CHECK(mkdir("model", 0700) == 0);
    write_checkpoint("model/model.safetensors", "{" TENSOR("lm_head.weight", "F16", "2,3", 0, 12) "}", 12);
#include "manual/checkpoints.1.c"
    SN_SCOPED sn_parcel copy = load("copy.safetensors");
    CHECK(size_of(weights) == 12 && info.element == SN_F16);
    expect_data(copy, "lm_head.weight", 0, 12);
}

static unsigned processed;

static void process(sn_buffer frame) {
    CHECK(has_pattern(frame, ++processed));
}

TEST(manual_polls_for_every_frame) {
    sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    sn_buffer frame;
    int fd;
    publish(producer, 3);
    sn_release(producer);
#include "manual/channels.2.c"
    EQUAL(processed, 3);
}

TEST(manual_receives_from_several_sources) {
    sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    sn_consumer cameras[] = {{0}, consumer};
    size_t count = COUNT_OF(cameras);
    sn_buffer frame;
    publish(producer, 3);
    sn_release(producer);
#include "manual/channels.1.c"
    EQUAL(processed, 3);
}

/* The kernel reads the first texel, as four fractions. */
TEST(manual_samples_an_array_and_a_frame) {
    need_image_kernels();
    size_t pitch = 1920 * sizeof(uint32_t), size = 1080 * pitch;
    FREED uint32_t *pixels = calloc(size, 1);
    SN_SCOPED sn_buffer out = new_buffer(SN_MEMORY_DEVICE, 4 * sizeof(float));
    sn_array array;
    sn_texture texture;
    sn_kernel resize = corner_kernel;
    sn_launch_config config = {sizeof config, .grid = {1}, .block = {1}};
    float seen[4];
    pixels[0] = 0xff00ff;
#include "manual/textures.1.c"
    OK(sn_buffer_download(seen, out, sizeof seen, stream));
    CHECK(seen[0] == 1 && seen[1] == 0 && seen[2] == 1 && seen[3] == 0);

    SN_SCOPED sn_producer producer = {0};
    OK(sn_producer_create(device, "frames", size, NULL, &producer));
    SN_SCOPED sn_consumer consumer = new_consumer(NULL);
    sn_buffer frame = loan(producer);
    OK(sn_buffer_fill32(frame, 0xff00ff00, stream));
    OK(sn_producer_publish(producer, frame, NULL));
#include "manual/textures.2.c"
    OK(sn_buffer_download(seen, out, sizeof seen, stream));
    CHECK(seen[0] == 0 && seen[1] == 1 && seen[2] == 0 && seen[3] == 1);
}

TEST(manual_splits_the_device) {
    if (!on_gpu)
        use_stand_ins();
    SN_SCOPED sn_stream urgent = {0}, bulk = {0};
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, KiB);
#include "manual/partitions.1.c"
    write_pattern(buffer, 1, urgent);
    OK(sn_stream_wait_buffer(bulk, buffer));
    OK(sn_stream_synchronize(bulk, PATIENCE));
    CHECK(has_pattern(buffer, 1));
}

static unsigned requests;

/* A new version is put before each request. */
static bool next_request(void) {
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, ENTRY_SIZE);
    SN_SCOPED sn_parcel parcel = {0};
    write_pattern(buffer, ++requests, stream);
    OK(sn_parcel_create(&parcel));
    OK(sn_parcel_put_buffer(parcel, "shared.weight", buffer, NULL));
    OK(sn_store_put(store, "t5", parcel, NULL, SN_FOREVER, NULL));
    return requests <= 3;
}

static void answer_request(sn_buffer weights, sn_stream on) {
    CHECK(has_pattern(weights, requests));
}

TEST(manual_worker_follows_its_key) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_attached model = {0};
    SN_SCOPED sn_buffer weights = {0};
    uint64_t version = 0;
    next_request();
#include "manual/store.2.c"
    CHECK(version > 0);
}
