/* Names, as listeners and channels share them. */
#include <grp.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "rlimits.h"
#include "routes.h"

COLD_PEER(caller) {
    int socket;
    sn_parcel parcel = new_parcel();
    OK(sn_parcel_put_bytes(parcel, "hello", NULL, 0));
    tell(PARENT, 0);
    OK(sn_listener_connect("meeting", PATIENCE, &socket));
    send_and_release(parcel, socket);
}

static void *accept_for_ever(void *listener) {
    sn_status status = sn_listener_accept(*(sn_listener *)listener, SN_FOREVER, &(int){0});
    CHECK(status == SN_INTERRUPTED || status == SN_BAD_HANDLE);
    return NULL;
}

COLD_TEST(processes_meet_by_name) {
    sn_listener listener;
    int socket, fd;
    FAILS(SN_TIMEOUT, "/meeting after 0 ms", sn_listener_connect("meeting", 0, &socket));
    struct peer peer = peer_start(caller);
    hear(peer.socket);
    OK(sn_listener_create("meeting", NULL, &listener));
    OK(sn_listener_descriptor(listener, &fd));
    CHECK(is_readable(fd, PATIENCE));
    OK(sn_listener_accept(listener, 0, &socket));
    CHECK(!is_readable(fd, 0));
    SN_SCOPED sn_parcel parcel = receive(socket);
    OK(sn_parcel_get_bytes(parcel, "hello", &(const void *){NULL}, &(size_t){0}));
    peer_finish(peer);
    FAILS(SN_TIMEOUT, "nobody", sn_listener_accept(listener, 1, &socket));
    pthread_t waiter = start_thread(accept_for_ever, &listener);
    usleep(20000);
    OK(sn_release(listener));
    join_thread(waiter);
    EQUAL(count_entries(folder), 0);
}

TEST(bad_names_are_explained) {
    char long_name[200] = "", path[108];
    memset(long_name, 'n', sizeof long_name - 1);
    const struct {
        const char *name;
        sn_status status;
        const char *text;
    } cases[] = {{"", SN_INVALID_ARGUMENT, "empty"},
                 {long_name, SN_LIMIT, "too long for a socket"},
                 {long_name + 110, SN_LIMIT, "at most 107 bytes"},
                 {"camera\n", SN_INVALID_ARGUMENT, "not valid"},
                 {"..", SN_INVALID_ARGUMENT, "not valid"},
                 {"/tmp/", SN_INVALID_ARGUMENT, "not valid"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        FAILS(cases[i].status, cases[i].text, sn_listener_create(cases[i].name, NULL, &(sn_listener){0}));
        FAILS(cases[i].status, cases[i].text, sn_listener_connect(cases[i].name, SN_FOREVER, &(int){0}));
        FAILS(cases[i].status, cases[i].text, sn_producer_create(device, cases[i].name, 1, NULL, &(sn_producer){0}));
        FAILS(cases[i].status, cases[i].text, sn_consumer_open(cases[i].name, NULL, SN_FOREVER, &(sn_consumer){0}));
    }
    FAILS(SN_NOT_FOUND, "folder /no/such/", sn_producer_create(device, "/no/such/folder", 1, NULL, &(sn_producer){0}));
    SN_SCOPED sn_producer producer = {0};
    SN_SCOPED sn_consumer consumer = {0};
    snprintf(path, sizeof path, "%s/%s", folder, "caméra %s 1");
    OK(sn_producer_create(device, "caméra %s 1", 1, NULL, &producer));
    OK(sn_consumer_open(path, NULL, 0, &consumer));
}

TEST(name_with_a_slash_is_said_to_be_a_path) {
    const char *hint = "path of a socket, so for a plain name write \"no-such-robot.image_raw\"";
    const char *const topics[] = {"/no-such-robot/image_raw", "no-such-robot/image_raw", "~/no-such-robot/image_raw"};
    for (const char *const *topic = topics; topic < topics + COUNT_OF(topics); topic++) {
        FAILS(SN_NOT_FOUND, hint, sn_producer_create(device, *topic, 1, NULL, &(sn_producer){0}));
        FAILS(SN_NOT_FOUND, hint, sn_listener_create(*topic, NULL, &(sn_listener){0}));
        FAILS(SN_NOT_FOUND, hint, sn_channel_observe(*topic, 0, OPTIONS(sn_channel_stats, .slots = 0)));
        FAILS(SN_TIMEOUT, hint, sn_consumer_open(*topic, NULL, 0, &(sn_consumer){0}));
        FAILS(SN_TIMEOUT, hint, sn_listener_connect(*topic, 0, &(int){0}));
    }
    FAILS(SN_TIMEOUT, "write \"no-such-topic\"", sn_consumer_open("/no-such-topic", NULL, 0, &(sn_consumer){0}));
    CHECK(chdir(folder) == 0);
    FAILS(SN_TIMEOUT, "no producer", sn_consumer_open("./camera", NULL, 0, &(sn_consumer){0}));
    CHECK(!strstr(sn_last_error(), "slash")); /* Its folder is there, so it is meant as a path. */
}

COLD_TEST(name_of_the_greatest_length_can_be_owned) {
    char path[108];
    SN_SCOPED sn_listener listener = {0};
    int socket;
    snprintf(path, sizeof path, "%s/%0*d", folder, 104 - (int)strlen(folder), 0);
    CHECK(mkdir(path, 0700) == 0);
    memcpy(path + strlen(path), "/x", 3);
    EQUAL(strlen(path), 107);
    OK(sn_listener_create(path, NULL, &listener));
    OK(sn_listener_connect(path, 0, &socket));
    close(socket);
}

COLD_TEST(other_peoples_files_and_sockets_are_left_alone) {
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/taken", folder);
    SN_SCOPED sn_listener listener = {0};
    FILE *file = fopen(address.sun_path, "w");
    CHECK(file && fclose(file) == 0);
    FAILS(SN_IN_USE, "not a socket", sn_listener_create("taken", NULL, &listener));
    CHECK(unlink(address.sun_path) == 0);
    int foreign = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(bind(foreign, (struct sockaddr *)&address, sizeof address) == 0 && listen(foreign, 1) == 0);
    FAILS(SN_IN_USE, "still running", sn_listener_create("taken", NULL, &listener));
    EQUAL(count_entries(folder), 1);
    close(foreign);
    OK(sn_listener_create("taken", NULL, &listener));
}

PEER(racer) {
    for (tell(PARENT, 0); hear(PARENT);) {
        SN_SCOPED sn_producer producer = {0};
        tell(PARENT, sn_producer_create(device, "prize", KiB, NULL, &producer));
        hear(PARENT);
        sn_release_if_live(&producer);
        tell(PARENT, 0);
    }
}

TEST(of_racing_producers_exactly_one_wins) {
    struct peer racers[] = {peer_start(racer), peer_start(racer)};
    for (int round = 0; round <= 30; round++) {
        for (int i = 0; i < 4; i++)
            i < 2 ? (void)hear(racers[i].socket) : tell(racers[i - 2].socket, true);
        uint64_t first = hear(racers[0].socket), second = hear(racers[1].socket);
        CHECK(first + second == SN_IN_USE && first * second == 0);
        FAILS(SN_IN_USE, "still running", sn_producer_create(device, "prize", KiB, NULL, &(sn_producer){0}));
        for (int i = 0; i < 2; i++)
            round < 30 ? tell(racers[i].socket, 0) : peer_kill(racers[i]);
    }
    SN_SCOPED sn_producer heir = {0};
    OK(sn_producer_create(device, "prize", KiB, NULL, &heir));
    FAILS(SN_IN_USE, "still running", sn_producer_create(device, "prize", KiB, NULL, &(sn_producer){0}));
    struct peer late = peer_start(racer); /* The refusal above must not have dropped the lock. */
    hear(late.socket);
    tell(late.socket, true);
    EQUAL(hear(late.socket), SN_IN_USE);
    peer_kill(late);
}

enum { STRANGER = 61001, FRIENDS = 61002 };

COLD_PEER(stranger) {
    gid_t group = (gid_t)hear(PARENT);
    CHECK(setgroups(1, &group) == 0 && setgid(STRANGER) == 0 && setuid(STRANGER) == 0);
    tell(PARENT, sn_channel_observe("private", PATIENCE, OPTIONS(sn_channel_stats, .slots = 0)));
    tell(PARENT, sn_channel_observe("friendly", PATIENCE, OPTIONS(sn_channel_stats, .slots = 0)));
    _exit(0);
}

TEST(only_the_same_user_or_an_allowed_group_may_connect) {
    SN_SCOPED sn_producer private = {0}, friendly = {0};
    need_other_users();
    OK(sn_producer_create(device, "private", KiB, NULL, &private));
    OK(sn_producer_create(device, "friendly", KiB, OPTIONS(sn_producer_options, .allow_group = true, .group = FRIENDS),
                          &friendly));
    CHECK(chmod(folder, 0711) == 0 && chdir(folder) == 0);
    for (int round = 0; round < 4; round++) {
        if (round == 2) /* Credentials are checked even when the files would let anyone in. */
            CHECK(chmod("private", 0666) == 0 && chmod("friendly", 0666) == 0);
        struct peer peer = peer_start(stranger);
        tell(peer.socket, round % 2 ? FRIENDS : STRANGER);
        EQUAL(hear(peer.socket), SN_DENIED);
        EQUAL(hear(peer.socket), round % 2 ? SN_OK : SN_DENIED);
        peer_finish(peer);
    }
}

static void append_name(const char *name, void *list) {
    snprintf((char *)list + strlen(list), 32, "%s,", name);
}

TEST(channels_are_listed_and_listeners_left_alone) {
    char list[128] = "";
    SN_SCOPED sn_listener listener = {0};
    SN_SCOPED sn_producer b = {0}, a = {0};
    OK(sn_listener_create("meeting", NULL, &listener));
    OK(sn_producer_create(device, "b %s", KiB, NULL, &b));
    OK(sn_producer_create(device, "a", KiB, NULL, &a));
    OK(sn_channel_list(append_name, list));
    FAILS(SN_TIMEOUT, "", sn_listener_accept(listener, 0, &(int){0}));
    sn_release(a);
    OK(sn_channel_list(append_name, list));
    CHECK(setenv("SENNET_DIR", "/nonexistent", 1) == 0);
    OK(sn_channel_list(append_name, list));
    CHECK(strcmp(list, "a,b %s,b %s,") == 0);
}
