/* A program that has the library, and loads a plugin that has it too. */
#include <dlfcn.h>

#include "harness.h"

static struct {
    sn_status (*listen)(const char *name, sn_listener *out);
    sn_status (*release)(sn_listener listener);
    const char *(*error)(void);
    sn_status (*use_a_channel)(void);
} plugin;

static void *load_plugin(void) {
    void *library = dlopen(PLUGIN, RTLD_NOW);
    CHECK(library);
    *(void **)&plugin.listen = dlsym(library, "plugin_listen");
    *(void **)&plugin.release = dlsym(library, "plugin_release");
    *(void **)&plugin.error = dlsym(library, "plugin_error");
    *(void **)&plugin.use_a_channel = dlsym(library, "plugin_use_a_channel");
    return library;
}

COLD_PEER(outsider) {
    FAILS(SN_IN_USE, "still running", sn_listener_create("prize", NULL, &(sn_listener){0}));
}

COLD_TEST(copies_do_not_take_each_others_names) {
    sn_listener ours, theirs;
    load_plugin();
    for (int round = 0; round < 2; round++) {
        OK(sn_listener_create("prize", NULL, &ours));
        for (int again = 0; again < 2; again++)
            EQUAL(plugin.listen("prize", &theirs), SN_IN_USE);
        peer_finish(peer_start(outsider)); /* The refusal has not dropped the lock. */
        OK(sn_release(ours));
        EQUAL(plugin.listen("prize", &theirs), SN_OK);
        FAILS(SN_IN_USE, "still running", sn_listener_create("prize", NULL, &ours));
        peer_finish(peer_start(outsider));
        EQUAL(plugin.release(theirs), SN_OK);
    }
    EQUAL(count_entries(folder), 0);
}

static atomic_int owners;

static void *race_for_the_name(void *is_plugin) {
    for (int wins = 0; wins < 300;) {
        sn_listener listener;
        sn_status status = is_plugin ? plugin.listen("prize", &listener) : sn_listener_create("prize", NULL, &listener);
        if (status == SN_IN_USE)
            continue;
        EQUAL(status, SN_OK);
        EQUAL(++owners, 1);
        sched_yield();
        owners--;
        wins++;
        EQUAL(is_plugin ? plugin.release(listener) : sn_release(listener), SN_OK);
    }
    return NULL;
}

COLD_TEST(of_racing_copies_one_owns_a_name_at_a_time) {
    pthread_t other = start_thread(race_for_the_name, load_plugin());
    race_for_the_name(NULL);
    join_thread(other);
}

COLD_TEST(copies_refuse_each_others_handles) {
    sn_listener ours, theirs;
    load_plugin();
    OK(sn_listener_create("ours", NULL, &ours));
    EQUAL(plugin.listen("theirs", &theirs), SN_OK);
    FAILS(SN_BAD_HANDLE, "second copy", sn_listener_release(theirs));
    CHECK(plugin.release(ours) == SN_BAD_HANDLE && strstr(plugin.error(), "second copy"));
    OK(sn_listener_release(ours));
    EQUAL(plugin.release(theirs), SN_OK);
}

COLD_TEST(plugin_can_be_unloaded_after_use) {
    for (int round = 0; round < 3; round++) {
        void *library = load_plugin();
        EQUAL(plugin.use_a_channel(), SN_OK);
        CHECK(dlclose(library) == 0);
        usleep(600000); /* Its threads wake twice a second. */
    }
}
