/* Saving parcels as checkpoints. */
#include <errno.h>
#include <sys/xattr.h>

#include "checkpoint/contents.h"
#include "checkpoint/output.h"
#include "checkpoints.h"
#include "rlimits.h"
#include "routes.h"

/* A parcel whose one tensor, "0", holds the data of write_rows(). */
static sn_parcel parcel_of_size(size_t size) {
    enter_folder();
    write_rows("source", &size, 1);
    sn_parcel parcel = load("source");
    CHECK(unlink("source") == 0);
    return parcel;
}

static void expect_saved(const char *path, size_t size) {
    SN_SCOPED sn_parcel parcel = load(path);
    expect_data(parcel, "0", 0, size);
}

static void expect_dense(sn_parcel saved, const char *name, const sn_tensor_info *info) {
    size_t element = sn_element_size(info->element), count = 1;
    for (size_t i = 0; i < info->rank; i++)
        count *= info->shape[i];
    FREED unsigned char *bytes = bytes_of(saved, name, count * element);
    for (size_t n = 0; n < count; n++) {
        uint64_t offset = info->offset;
        for (size_t i = info->rank, rest = n; i-- > 0; rest /= info->shape[i])
            offset += rest % info->shape[i] * (uint64_t)info->strides[i];
        for (size_t i = 0; i < element; i++)
            if (bytes[n * element + i] != data_byte(offset + i))
                fail_test(__FILE__, __LINE__, "element %zu of \"%s\" is wrong", n, name);
    }
}

TEST(checkpoint_is_saved_dense_whatever_the_strides) {
#define VIEW(element, rank, offset, ...) \
    { sizeof(sn_tensor_info), element, rank, 0, offset, __VA_ARGS__, true }
    static const struct {
        const char *name;
        sn_tensor_info info;
    } views[] = {{"odd bytes", VIEW(SN_U8, 1, 5, {3}, {1})},
                 {"tied to them", VIEW(SN_U8, 1, 5, {3}, {1})},
                 {"whole", VIEW(SN_F32, 1, 0, {6 * MiB}, {4})},
                 {"transposed", VIEW(SN_F64, 2, 0, {1500, 1000}, {8, 24000})},
                 {"permuted", VIEW(SN_I16, 3, 0, {3, 50, 40}, {2, 10000, 600000})},
                 {"reversed", VIEW(SN_F32, 3, 20 * MiB, {7, 5, 3}, {-(1 << 20), 4096, -4})},
                 {"repeated", VIEW(SN_BF16, 3, 2, {900, 1, 7000}, {0, -77, 2})},
                 {"overlapping", VIEW(SN_U16, 2, 0, {100, 9}, {2, 2})},
                 {"scalar", VIEW(SN_C64, 0, 8, {0}, {0})},
                 {"empty", VIEW(SN_F4_E2M1FN_X2, 2, 0, {0, 3}, {3, 1})}};
    SN_SCOPED sn_parcel source = parcel_of_size(24 * MiB), parcel = new_parcel();
    SN_SCOPED sn_buffer buffer = {0};
    OK(sn_parcel_get_buffer(source, "0", NULL, &buffer));
    for (size_t i = 0; i < COUNT_OF(views); i++)
        OK(sn_parcel_put_tensor(parcel, views[i].name, buffer, &views[i].info, NULL));
    OK(sn_parcel_put_metadata(parcel, "note", "\"é\"\n"));
    OK(sn_parcel_save(parcel, "saved"));
    SN_SCOPED sn_parcel saved = load("saved");
    for (size_t i = 0; i < COUNT_OF(views); i++)
        expect_dense(saved, views[i].name, &views[i].info);
    const char *key, *value;
    OK(sn_parcel_metadata(saved, 0, &key, &value));
    CHECK(strcmp(key, "note") == 0 && strcmp(value, "\"é\"\n") == 0);
}

static sn_status save_one(const char *name, sn_tensor_info info) {
    SN_SCOPED sn_parcel parcel = new_parcel();
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, KiB);
    info.struct_size = sizeof info;
    OK(sn_parcel_put_tensor(parcel, name, buffer, &info, NULL));
    return sn_parcel_save(parcel, "saved");
}

TEST(checkpoint_refuses_what_the_format_cannot_hold) {
    SN_SCOPED sn_parcel parcel = parcel_of_size(1), empty = new_parcel();
    size_t entries = count_entries(".");
    OK(sn_parcel_put_bytes(parcel, "notes", "x", 1));
    FAILS(SN_UNSUPPORTED, "\"notes\" is plain bytes", sn_parcel_save(parcel, "saved"));
    FAILS(SN_UNSUPPORTED, "\"z\" is complex128", save_one("z", (sn_tensor_info){.element = SN_C128}));
    FAILS(SN_UNSUPPORTED, "\"z\" is a scalar", save_one("z", (sn_tensor_info){.element = SN_F4_E2M1FN_X2}));
    FAILS(SN_UNSUPPORTED, "is reserved", save_one("__metadata__", (sn_tensor_info){0}));
    FAILS(SN_UNSUPPORTED, "not UTF-8", save_one("\xff", (sn_tensor_info){0}));
    FAILS(SN_OUT_OF_RANGE, "\"z\"", save_one("z", (sn_tensor_info){.rank = 1, .shape = {INT64_MAX}, .strided = true}));
    FAILS(SN_LIMIT, "no room for the 1125899906842",
          save_one("z", (sn_tensor_info){.rank = 1, .shape = {UINT64_C(1) << 50}, .strided = true}));
    EQUAL(count_entries("."), entries);
    OK(sn_parcel_save(empty, "saved"));
    OK(try_load("saved"));
}

TEST(checkpoint_is_not_saved_past_the_limits_of_a_load) {
    SN_SCOPED sn_parcel notes = parcel_of_size(1), crowded = new_parcel();
    FREED char *text = calloc(MAX_METADATA_SIZE, 1);
    OK(sn_parcel_put_metadata(notes, "a", memset(text, 'x', MAX_METADATA_SIZE - pair_size("a", ""))));
    OK(sn_parcel_save(notes, "saved"));
    OK(sn_parcel_put_metadata(notes, "b", ""));
    FAILS(SN_LIMIT, "\"b\" takes the metadata past", sn_parcel_save(notes, "saved"));

    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_SHARED, 1), empty = slice_of(buffer, 0, 0);
    for (unsigned i = 0; i < SN_PARCEL_MAX_ITEMS; i++) {
        snprintf(text, 8, "%u", i);
        OK(sn_parcel_put_buffer(crowded, text, empty, NULL));
    }
    FAILS(SN_LIMIT, "65536 tensors", sn_parcel_save(crowded, "saved"));
    expect_saved("saved", 1);
}

TEST(checkpoint_replaces_what_its_path_leads_to_and_keeps_the_mode) {
    SN_SCOPED sn_parcel first = parcel_of_size(10), second = parcel_of_size(20);
    struct stat status;
    umask(027);
    CHECK(mkdir("links", 0700) == 0 && symlink("../saved", "links/latest") == 0);
    OK(sn_parcel_save(first, "links/latest"));
    CHECK(stat("saved", &status) == 0 && (status.st_mode & 0777) == 0640 && chmod("saved", 0604) == 0);
    size_t entries = count_entries(".");
    OK(sn_parcel_save(second, "links/latest"));
    CHECK(stat("saved", &status) == 0 && (status.st_mode & 0777) == 0604);
    expect_saved("saved", 20);
    EQUAL(count_entries("."), entries);

    CHECK(mkfifo("pipe", 0600) == 0 && symlink("loop", "loop") == 0);
    FAILS(SN_INVALID_ARGUMENT, "a pipe", sn_parcel_save(first, "pipe"));
    FAILS(SN_INVALID_ARGUMENT, "a folder", sn_parcel_save(first, "links"));
    FAILS(SN_NOT_FOUND, "absent/saved", sn_parcel_save(first, "absent/saved"));
    CHECK(strstr(sn_last_error(), "make its folder"));
    FAILS(SN_NOT_FOUND, "\"\"", sn_parcel_save(first, ""));
    FAILS(SN_SYSTEM_ERROR, "\"loop\"", sn_parcel_save(first, "loop"));
}

/* One more user may read the file, and its group may not. The mode is 0640 all the same, since it shows the mask. */
static const char acl[] = "\2\0\0\0"                   /* the version */
                          "\1\0\6\0\377\377\377\377"   /* user::rw- */
                          "\2\0\4\0\1\0\0\0"           /* user:1:r-- */
                          "\4\0\0\0\377\377\377\377"   /* group::--- */
                          "\20\0\4\0\377\377\377\377"  /* mask::r-- */
                          "\40\0\0\0\377\377\377\377"; /* other::--- */

TEST(checkpoint_keeps_the_old_files_access_control_list_or_its_lack_of_one) {
    SN_SCOPED sn_parcel parcel = parcel_of_size(10);
    char found[sizeof acl] = "";
    write_text("listed", "");
    write_text("plain", "");
    if (setxattr("listed", "system.posix_acl_access", acl, sizeof acl - 1, 0) != 0)
        skip_test("this system has no access control lists");
    OK(sn_parcel_save(parcel, "listed"));
    EQUAL(getxattr("listed", "system.posix_acl_access", found, sizeof found), sizeof acl - 1);
    CHECK(memcmp(found, acl, sizeof acl) == 0);
    CHECK(setxattr(".", "system.posix_acl_default", acl, sizeof acl - 1, 0) == 0);
    OK(sn_parcel_save(parcel, "plain"));
    CHECK(getxattr("plain", "system.posix_acl_access", found, sizeof found) < 0 && errno == ENODATA);
}

static bool wait_to_be_killed(uint64_t done, uint64_t total, void *argument) {
    if (done > 0) {
        tell(PARENT, 0);
        hear(PARENT);
    }
    return true;
}

PEER(saver_that_is_killed) {
    SN_SCOPED sn_parcel parcel = {0};
    OK(sn_parcel_load(device, "saved", NULL, &parcel));
    OK(sn_parcel_put_metadata(parcel, "new", "yes"));
    OK(sn_parcel_save_with(parcel, "saved", OPTIONS(sn_save_options, .progress = wait_to_be_killed)));
}

static ino_t inode_of(const char *path) {
    struct stat status;
    CHECK(stat(path, &status) == 0);
    return status.st_ino;
}

TEST(checkpoint_that_is_not_finished_leaves_the_old_file_alone) {
    SN_SCOPED sn_parcel old = parcel_of_size(10), parcel = parcel_of_size(2 * MiB);
    OK(sn_parcel_save(old, "saved"));
    ino_t inode = inode_of("saved");
    size_t entries = count_entries(".");
    FAILS(SN_INTERRUPTED, "cancelled",
          sn_parcel_save_with(parcel, "saved", OPTIONS(sn_save_options, .progress = refuse_progress_past_0)));
    SN_SCOPED sn_buffer imported = {0};
    OK(sn_parcel_get_buffer(parcel, "0", NULL, &imported));
    rlim_t limit = set_limit(RLIMIT_FSIZE, MiB);
    FAILS(SN_LIMIT, "2097232 bytes of \"saved\"", sn_parcel_save(parcel, "saved"));
    CHECK(strstr(sn_last_error(), "ulimit -f"));
    set_limit(RLIMIT_FSIZE, limit);
    EQUAL(count_entries("."), entries);

    struct peer saver = peer_start(saver_that_is_killed);
    hear(saver.socket);
    peer_kill(saver);
    CLOSED int nameless = FD_OPEN(open(".", O_TMPFILE | O_WRONLY, 0600));
    EQUAL(count_entries("."), entries + (nameless < 0));
    EQUAL(inode_of("saved"), inode);
    expect_saved("saved", 10);
}

COLD_TEST(checkpoint_write_past_a_lowered_limit_is_an_error) {
    enter_folder();
    OUTPUT(output);
    OK(output_open(&output, "saved", 2 * KiB));
    rlim_t limit = set_limit(RLIMIT_FSIZE, KiB);
    sn_status status = output_write(&output, (char[2 * KiB]){0}, 2 * KiB);
    set_limit(RLIMIT_FSIZE, limit);
    FAILS(SN_LIMIT, "ulimit -f", status);
}

COLD_TEST(checkpoint_needs_its_folder_to_be_writable) {
    enter_folder();
    write_text("saved", "");
    uid_t user = geteuid();
    if (user == 0 && seteuid(1) != 0)
        skip_test("this user namespace has no other users");
    CHECK(seteuid(user) == 0 && chmod("saved", 0666) == 0 && chmod(".", 0555) == 0 && seteuid(user ? user : 1) == 0);
    OUTPUT(output);
    sn_status status = output_open(&output, "saved", 1);
    CHECK(seteuid(user) == 0 && chmod(".", 0700) == 0);
    FAILS(SN_DENIED, "its folder must be writable", status);
}
