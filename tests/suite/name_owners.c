/* Keeping a name: when its files are deleted, when it has a successor, and when a group shares it. */
#include <grp.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "frames.h"
#include "ipc/name.h"
#include "rlimits.h"

enum deletion { SOCKET = 1, LOCK_FILE = 2, BOTH = 3, FOLDER = 7 };

/* Makes the names live in a folder of their own, inside the test's, which becomes the working directory. */
static void use_inner_folder(void) {
    char path[NAME_SIZE];
    snprintf(path, sizeof path, "%s/names", folder);
    CHECK(chdir(folder) == 0 && setenv("SENNET_DIR", path, 1) == 0);
}

/* The files may come back at any moment, so the folder is moved away whole. */
static void delete_files(enum deletion what) {
    if (what == FOLDER) {
        char away[] = "gone-XXXXXX";
        CHECK(mkdtemp(away) && rename("names", away) == 0);
        return;
    }
    CHECK(!(what & SOCKET) || unlink("names/frames") == 0);
    CHECK(!(what & LOCK_FILE) || unlink("names/.frames.lock") == 0);
}

static bool has_both_files(void) {
    return access("names/frames", F_OK) == 0 && access("names/.frames.lock", F_OK) == 0;
}

static const enum deletion deletions[] = {SOCKET, LOCK_FILE, BOTH, FOLDER};

TEST(producers_deleted_name_comes_back) {
    use_inner_folder();
    SN_SCOPED sn_producer producer = new_producer(NULL);
    SN_SCOPED sn_consumer old = new_consumer(NULL);
    for (size_t i = 0; i < COUNT_OF(deletions); i++) {
        delete_files(deletions[i]);
        EVENTUALLY(has_both_files());
        SN_SCOPED sn_consumer late = new_consumer(NULL);
        publish(producer, 1);
        expect_frames(old, i + 1, i + 1);
        expect_frames(late, i + 1, i + 1);
        FAILS(SN_IN_USE, "still running", sn_listener_create("frames", NULL, &(sn_listener){0}));
    }
    OK(sn_release(producer));
    EQUAL(count_entries("names"), 0);
}

TEST(listeners_deleted_name_comes_back_with_no_caller_lost) {
    SN_SCOPED sn_listener listener = {0};
    int fd, sockets[4];
    CHECK(chdir(folder) == 0 && setenv("SENNET_DIR", "names", 1) == 0);
    OK(sn_listener_create("frames", NULL, &listener));
    OK(sn_listener_descriptor(listener, &fd));
    for (size_t i = 0; i < COUNT_OF(deletions); i++) {
        OK(sn_listener_connect("frames", 0, &sockets[0]));
        delete_files(deletions[i]);
        CHECK(chdir("/") == 0); /* The name is relative, and must come back where it was. */
        usleep(700000);
        CHECK(chdir(folder) == 0);
        OK(sn_listener_connect("frames", PATIENCE, &sockets[1]));
        for (size_t caller = 0; caller < 2; caller++) {
            tell(sockets[caller], caller);
            CHECK(is_readable(fd, 0));
            OK(sn_listener_accept(listener, 0, &sockets[2 + caller]));
            EQUAL(hear(sockets[2 + caller]), caller);
        }
        CHECK(!is_readable(fd, 0));
        for (size_t j = 0; j < COUNT_OF(sockets); j++)
            close(sockets[j]);
        EVENTUALLY(has_both_files());
    }
}

COLD_TEST(relative_name_spares_another_programs_socket_after_a_chdir) {
    SN_SCOPED sn_listener listener = {0};
    CHECK(chdir(folder) == 0);
    OK(sn_listener_create("./frames", NULL, &listener));
    int other = socket(AF_UNIX, SOCK_STREAM, 0), here = open(".", O_PATH);
    const struct sockaddr_un address = {AF_UNIX, "other"};
    CHECK(bind(other, (const struct sockaddr *)&address, sizeof address) == 0 && listen(other, 1) == 0);
    CHECK(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0 && renameat(here, "other", here, "frames") == 0);
    FAILS(SN_IN_USE, "the name is lost", sn_listener_accept(listener, PATIENCE, &(int){0}));
    close(other);
    close(here);
}

static void stop(struct peer peer) {
    CHECK(kill(peer.pid, SIGSTOP) == 0 && waitpid(peer.pid, NULL, WUNTRACED) == peer.pid);
}

PEER(first_owner) {
    SN_SCOPED sn_producer producer = new_producer(NULL);
    tell(PARENT, 0);
    if (!hear(PARENT))
        return;
    FAILS(SN_IN_USE, "the name is lost", sn_producer_await_consumers(producer, 2, SN_FOREVER));
    OK(sn_producer_await_consumers(producer, 1, 0));
    publish(producer, 1); /* The consumer that it has goes on. */
    int fd;
    OK(sn_producer_descriptor(producer, &fd));
    hear(PARENT);
    CHECK(is_readable(fd, PATIENCE));
    FAILS(SN_IN_USE, "the name is lost", sn_producer_loan(producer, 0, &(sn_buffer){0}));
}

TEST(owner_leaves_its_successors_name_alone) {
    use_inner_folder();
    for (int notices = 0; notices < 2; notices++) {
        struct peer first = peer_start(first_owner);
        hear(first.socket);
        sn_consumer old = new_consumer(NULL);
        stop(first);
        delete_files(BOTH);
        SN_SCOPED sn_producer second = new_producer(NULL);
        tell(first.socket, (uint64_t)notices);
        CHECK(kill(first.pid, SIGCONT) == 0);
        if (notices)
            expect_frames(old, 1, 1);
        OK(sn_release(old));
        if (notices)
            tell(first.socket, 0);
        peer_finish(first);
        CHECK(has_both_files());
        SN_SCOPED sn_consumer fresh = new_consumer(NULL);
        OK(sn_producer_await_consumers(second, 1, 0));
    }
}

TEST(live_socket_is_not_replaced_for_lack_of_its_lock_file) {
    use_inner_folder();
    struct peer first = peer_start(first_owner);
    hear(first.socket);
    stop(first);
    delete_files(LOCK_FILE);
    FAILS(SN_IN_USE, "still running", sn_listener_create("frames", NULL, &(sn_listener){0}));
    CHECK(kill(first.pid, SIGCONT) == 0);
    OK(sn_release(new_consumer(NULL)));
    tell(first.socket, false);
    peer_finish(first);
}

TEST(owner_is_told_when_the_folder_of_its_path_has_gone) {
    SN_SCOPED sn_listener listener = {0};
    SN_SCOPED sn_producer producer = {0};
    CHECK(chdir(folder) == 0 && mkdir("names", 0700) == 0);
    OK(sn_listener_create("names/meeting", NULL, &listener));
    OK(sn_producer_create(device, "names/frames", KiB, NULL, &producer));
    delete_files(FOLDER);
    FAILS(SN_NOT_FOUND, "the name is lost", sn_listener_accept(listener, PATIENCE, &(int){0}));
    FAILS(SN_NOT_FOUND, "the name is lost", sn_producer_await_consumers(producer, 1, PATIENCE));
}

enum { FIRST_MEMBER = 61011, SECOND_MEMBER = 61012, GROUP = 61013 };

static void become(uid_t user) {
    umask(077);
    CHECK(setgroups(1, &(gid_t){GROUP}) == 0 && setgid(user) == 0 && setuid(user) == 0);
}

static sn_status listen_for_the_group(sn_listener *out) {
    return sn_listener_create("frames", OPTIONS(sn_listener_options, .allow_group = true, .group = GROUP), out);
}

COLD_PEER(restarting_member) {
    sn_listener listener = {0};
    become(FIRST_MEMBER);
    for (int round = 0; round < 1000; round++) {
        OK(sn_release(listener));
        for (sn_status status; (status = listen_for_the_group(&listener)) != SN_OK;)
            FAILS(SN_IN_USE, "still running", status);
    }
    tell(PARENT, 0);
    hear(PARENT);
}

COLD_PEER(rival_member) {
    sn_listener listener;
    become(SECOND_MEMBER);
    for (tell(PARENT, 0); !is_readable(PARENT, 0);) {
        int socket;
        sn_status status = sn_listener_connect("frames", 0, &socket);
        status == SN_OK ? (void)close(socket) : FAILS(SN_TIMEOUT, "nobody", status);
        status = access("names", F_OK) == 0 ? listen_for_the_group(&listener) : SN_IN_USE;
        status == SN_OK ? OK(sn_release(listener)) : FAILS(SN_IN_USE, "", status);
    }
    OK(listen_for_the_group(&listener));
    OK(sn_release(listener));
    _exit(0); /* A leak checker cannot look into a process that has changed its user. */
}

COLD_TEST(group_never_meets_a_half_made_name_and_can_take_it_over) {
    need_other_users();
    use_inner_folder();
    CHECK(chmod(folder, 0777) == 0);
    struct peer rival = peer_start(rival_member);
    hear(rival.socket);
    struct peer owner = peer_start(restarting_member);
    hear(owner.socket);
    peer_kill(owner);
    tell(rival.socket, 0);
    peer_finish(rival);
    EQUAL(count_entries("names"), 0);
}

COLD_PEER(member_in_a_new_folder) {
    char name[16], path[NAME_SIZE];
    become((uid_t)hear(PARENT));
    snprintf(name, sizeof name, "%u", getuid());
    for (unsigned round; (round = (unsigned)hear(PARENT)); tell(PARENT, 0)) {
        SN_SCOPED sn_listener listener = {0};
        snprintf(path, sizeof path, "%s/%u", folder, round);
        CHECK(setenv("SENNET_DIR", path, 1) == 0);
        OK(sn_listener_create(name, OPTIONS(sn_listener_options, .allow_group = true, .group = GROUP), &listener));
    }
    _exit(0);
}

COLD_TEST(members_can_make_the_folder_of_names_at_once) {
    struct peer members[6];
    need_other_users();
    for (size_t i = 0; i < COUNT_OF(members); i++)
        tell((members[i] = peer_start(member_in_a_new_folder)).socket, GROUP + 1 + i);
    for (unsigned round = 1; round <= 600; round++) {
        CHECK(chmod(folder, round % 2 ? 01777 : 0777) == 0); /* The sticky bit, as on /tmp, changes the error. */
        for (size_t i = 0; i < COUNT_OF(members); i++)
            tell(members[i].socket, round);
        for (size_t i = 0; i < COUNT_OF(members); i++)
            hear(members[i].socket);
    }
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        tell(members[i].socket, 0);
        peer_finish(members[i]);
    }
}

/* Acts like many processes that each make the folder of names. Renaming onto it fails unless it is empty. */
static void *replace_folder(void *is_over) {
    while (!*(atomic_bool *)is_over) {
        mkdir("draft", 0700);
        rename("draft", "names");
    }
    return NULL;
}

COLD_TEST(name_is_taken_however_often_its_empty_folder_is_replaced) {
    atomic_bool is_over = false;
    use_inner_folder();
    pthread_t rival = start_thread(replace_folder, &is_over);
    for (int64_t end = now() + SECOND; now() < end;) {
        SN_SCOPED sn_listener listener = {0};
        OK(sn_listener_create("frames", NULL, &listener));
    }
    is_over = true;
    join_thread(rival);
}
