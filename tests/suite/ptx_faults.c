/* The software device's checker. A fault ends the device for its process, so each has a process of its own. */
#include "frames.h"
#include "ptx_text.h"

/* Only thread 37 of block 2 gets past this. */
#define ONE_THREAD "mad.lo.u32 %r2, %r1, 64, %r0; setp.ne.u32 %p0, %r2, 165; @%p0 ret;\n"
#define CULPRIT "kernel \"k\", block (2, 0, 0), thread (37, 0, 0) "

static const char variables[] = ".const .align 4 .b8 table[16]; .global .align 4 .b8 total[8];"
                                ".extern .shared .b32 dynamic[];"
                                ".func endless() { call endless; }"
                                ".func greedy() { .local .b8 room[100000]; call greedy; }"
                                ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);"
                                ".extern .func (.param .b64 r) malloc(.param .b64 size);"
                                ".extern .func free(.param .b64 address);"
                                ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, "
                                ".param .b64 d, .param .b64 e);"
                                ".global .b8 text[] = {110, 62, 48, 0};\n";

/* Each runs in one thread, with a buffer of 102 bytes. */
static const struct {
    const char *code, *wanted, *also;
} mistakes[] = {
    {"st.global.u8 [%x0+102], 1;", "writes 1 byte at address 0x", "offset 102 of the nearest, which has 102 bytes"},
    {"ld.u32 %r3, [%x0+-4];", "reads 4 bytes at address 0x", "outside any allocation"},
    {"ld.global.u32 %r3, [%x0+100];", "reads 4 bytes", "at offset 100 of an allocation, of 102 bytes"},
    {"ld.u32 %r3, [0];", "reads 4 bytes at address 0x0,", "null pointer"},
    {"ld.global.v2.u64 {%x1, %x2}, [%x0+8];", "reads 16 bytes", "misaligned"},
    {"atom.global.add.u32 %r3, [%x0+2], 1;", "atomically updates 4 bytes", "misaligned"},
    {"ld.global.u32 %r3, [total+8];", "reads 4 bytes", "offset 8 of the nearest, which has 8 bytes"},
    {".shared .b32 s[4]; st.shared.u32 [s+16], 1;", "writes 4 bytes at shared address", "offset 16 of the nearest"},
    {".shared .b32 s[4], t[2]; st.shared.u32 [t], 1; st.shared.u32 [s+16], 1;", "writes 4", "offset 16 of the nearest"},
    {".shared .b32 s[4], t[2]; st.shared.u32 [s], 1; ld.u32 %r3, [t+-4];", "reads 4",
     "-4 of the nearest shared variable, of 8"},
    {".shared .b32 s[4]; cvta.shared.u64 %x1, s; ld.u32 %r3, [%x1+-4000];", "reads 4 bytes at shared", "offset -4000"},
    {".shared .b32 s; st.shared.u32 [s], 1; st.shared.u32 [dynamic], 1;", "writes 4", "no dynamic shared memory"},
    {".local .b32 l[4]; ld.local.u32 %r3, [l+16];", "reads 4 bytes at local address", "local memory, of 16 bytes"},
    {".local .b32 l[4]; atom.add.u32 %r3, [l], 1;", "atomically updates", "in local memory"},
    {"ld.const.u32 %r3, [table+16];", "reads 4 bytes at constant address", "offset 16 of the nearest"},
    {"ld.const.u32 %r3, [%x0];", "reads 4 bytes at constant address", "not in constant memory"},
    {"cvta.const.u64 %x1, table; st.u32 [%x1], 1;", "writes 4 bytes", "read-only"},
    {"ld.param.u32 %r3, [pointer+64];", "reads 4 bytes at parameter address", "the kernel's parameters"},
    {"call (%x1), malloc, (8); call free, (%x1); ld.u32 %r3, [%x1];", "reads 4 bytes", "8 bytes there was freed"},
    {"call free, (%x0);", "frees address 0x", "malloc did not give"},
    {"call (%r3), vprintf, (8, 0);", "reads 1 byte at address 0x8,", "outside any allocation"},
    {"call %x0;", "calls 0x", "not a function"},
    {"mov.u64 %x1, endless; call %x1, (1);", "calls endless", "wrong number of arguments"},
    {"call endless;", "overflows its stack", "nest more than 1024 deep"},
    {"call greedy;", "overflows its stack", "524288 bytes of local memory"},
    {"stackrestore.u32 4;", "restores its stack", "never saved"},
    {"T: .branchtargets A, A; brx.idx 2, T; A:", "takes branch 2", "a table of 2"},
    {"trap;", "executes a trap", "(line 7 of the PTX; build with -lineinfo"},
    {"mov.u64 %x1, text; call __assertfail, (%x1, %x1, 9, 0, 1);", "fails the assertion `n>0`", "n>0:9"},
    {"bar.sync 3, 64;", "waits at a barrier that cannot complete", "barrier 3 needs 64 threads and has 32"},
    {"bar.sync 16;", "uses barrier 16", "a block has 16"},
    {"bar.sync 1, 33;", "gives barrier 1 33 threads", "not a multiple of 32"},
    {".shared .b64 b; mbarrier.init.shared.b64 [b], 1; mbarrier.arrive.shared.b64 _, [b], 2;", "arrives", "mbarrier"},
    {".shared .align 16 .b8 s[32]; cp.async.ca.shared.global [s], [%x0+96], 16;", "reads 16 bytes", "offset 96"},
};

static void expect_fault(const char *wanted, const char *also) {
    FAILS(SN_DEVICE_FAULT, wanted, sn_stream_synchronize(stream, PATIENCE));
    FAILS(SN_DEVICE_FAULT, also, sn_device_synchronize(device));
}

static void run_code(const char *code, const void *pointer) {
    char text[2000];
    snprintf(text, sizeof text, "%s%s%s%s}", PTX_HEADER, variables, PTX_KERNEL("k"), code);
    SN_SCOPED sn_kernel kernel = kernel_in(text);
    launch_at(kernel, 4, 64, pointer, stream);
}

PEER(makes_a_mistake) {
    size_t which = hear(PARENT);
    SN_SCOPED sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, 102);
    char code[400], wanted[200];
    snprintf(code, sizeof code, "%s%s", ONE_THREAD, mistakes[which].code);
    snprintf(wanted, sizeof wanted, CULPRIT "%s", mistakes[which].wanted);
    run_code(code, address_of(buffer));
    expect_fault(wanted, mistakes[which].also);
}

SOFT_TEST(ptx_fault_names_its_thread_and_cause) {
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        struct peer peer = peer_start_with("makes_a_mistake", "SENNET_DRIVER=soft");
        tell(peer.socket, i);
        peer_finish(peer);
    }
}

SOFT_TEST(ptx_access_to_host_memory_faults) {
    use_device();
    unsigned word = 7;
    char address[64];
    snprintf(address, sizeof address, "writes 4 bytes at address %p,", (void *)&word);
    run_code("st.u32 [%x0], 1;", &word);
    expect_fault(address, "ordinary host memory");
    EQUAL(word, 7);
}

SOFT_TEST(ptx_access_to_freed_memory_faults) {
    use_device();
    SN_SCOPED sn_kernel kernel = kernel_in(PTX_HEADER PTX_KERNEL("k") "ld.u32 %r2, [%x0]; }");
    sn_buffer buffer = new_buffer(SN_MEMORY_DEVICE, MiB);
    void *address = address_of(buffer);
    OK(sn_release(buffer));
    reclaimer_flush();
    launch_at(kernel, 1, 1, address, stream);
    expect_fault("outside any allocation", "was freed");
}

SOFT_TEST(ptx_write_to_a_read_only_frame_faults) {
    use_device();
    SN_SCOPED sn_producer producer = PRODUCER();
    SN_SCOPED sn_consumer consumer = CONSUMER();
    publish(producer, 1);
    SN_SCOPED sn_buffer frame = take(consumer, 1);
    run_code("ld.u32 %r2, [%x0];", address_of(frame));
    OK(sn_stream_synchronize(stream, PATIENCE));
    run_code("st.u32 [%x0], 1;", address_of(frame));
    expect_fault("writes 4 bytes", "read-only");
}

/* Every block keeps adding to the word, so the change comes while kernels are using it on several cores. */
static void change_under_a_kernel(bool unmaps, const char *wanted) {
    use_device();
    SN_SCOPED sn_range range = {0};
    SN_SCOPED sn_physical physical = {0};
    void *address;
    OK(sn_range_reserve(device, 2 * MiB, 0, &range) | sn_physical_create(device, 2 * MiB, NULL, &physical));
    OK(sn_range_map(range, 0, physical) | sn_range_set_access(range, 0, 2 * MiB, device, SN_ACCESS_READ_WRITE));
    OK(sn_range_address(range, &address));
    SN_SCOPED sn_kernel kernel = kernel_in(PTX_HEADER PTX_KERNEL("k") "AGAIN: red.add.u32 [%x0], 1; bra AGAIN; }");
    launch_at(kernel, 4, 64, address, stream);
    EVENTUALLY(*(_Atomic unsigned *)address > 100000);
    OK(unmaps ? sn_range_unmap(range, 0, 2 * MiB, PATIENCE)
              : sn_range_set_access(range, 0, 2 * MiB, device, SN_ACCESS_READ));
    expect_fault("atomically updates 4 bytes", wanted);
}

SOFT_TEST(ptx_memory_unmapped_under_a_kernel_faults) {
    change_under_a_kernel(true, "freed or unmapped");
}

SOFT_TEST(ptx_memory_made_read_only_under_a_kernel_faults) {
    change_under_a_kernel(false, "read-only");
}

/* If every warp grew its stack in turn, a large block would take gigabytes before the first of them overflowed. */
SOFT_TEST(ptx_endless_recursion_grows_only_one_warps_stack) {
    use_device();
    SN_SCOPED sn_buffer counter = new_buffer(SN_MEMORY_PINNED, 4);
    _Atomic unsigned *calls = address_of(counter);
    *calls = 0;
    SN_SCOPED sn_kernel kernel = kernel_in(
        PTX_HEADER ".func f(.reg .b64 x) { red.add.u32 [x], 1; call f, (x); }" PTX_KERNEL("k") "call f, (%x0); }");
    launch_at(kernel, 1, 1024, calls, stream);
    expect_fault("overflows its stack", "nest more than 1024 deep");
    EQUAL(*calls, 32 * 1024);
}

SOFT_TEST(ptx_lanes_at_different_barriers_fault) {
    use_device();
    run_code("setp.lt.u32 %p0, %r0, 8; @%p0 bar.warp.sync -1;\n@!%p0 bar.sync 0;", NULL);
    expect_fault("thread (0, 0, 0) waits at a barrier that cannot complete",
                 "lanes 0xffffff00 of its warp, which wait at another, on line 7");
}

/* The last thread waits at another kind of barrier, and one has exited. */
SOFT_TEST(ptx_mbarrier_that_cannot_complete_faults) {
    use_device();
    run_code(".shared .b64 b; setp.eq.u32 %p0, %r0, 0; @%p0 mbarrier.init.shared.b64 [b], 64; bar.sync 0; @%p0 exit;"
             "setp.eq.u32 %p0, %r0, 63; @%p0 bra END; mbarrier.arrive.shared.b64 %x1, [b];"
             "WAIT: mbarrier.test_wait.shared.b64 %p1, [b], %x1; add.u32 %r2, %r2, 1; nanosleep.u32 20; @!%p1 bra WAIT;"
             "END: barrier.sync 0;",
             NULL);
    expect_fault("waits at a barrier that cannot complete", "lacks 2 of its 64 arrivals and 0 bytes");
}

/* Before compute capability 8.0, and under -G, this is how a cuda::barrier waits. */
SOFT_TEST(ptx_wait_for_shared_memory_that_cannot_change_faults) {
    use_device();
    run_code(".shared .b32 s; st.shared.u32 [s], 0; bar.sync 0;"
             "WAIT: ld.u32 %r3, [total]; ld.acquire.cta.u32 %r2, [s]; setp.eq.u32 %p0, %r2, 0; @%p0 bra WAIT;",
             NULL);
    expect_fault("waits at a barrier that cannot complete", "polls a word of shared memory");
}

static void fault_beside(const char *text) {
    use_device();
    SN_SCOPED sn_stream other = new_stream();
    SN_SCOPED sn_buffer flag = new_buffer(SN_MEMORY_PINNED, 4);
    _Atomic unsigned *has_started = address_of(flag);
    *has_started = 0;
    SN_SCOPED sn_kernel endless = kernel_in(text);
    SN_SCOPED sn_kernel trap = kernel_in(PTX_HEADER PTX_KERNEL("k") "trap; }");
    launch_at(endless, 8, 32, has_started, other);
    EVENTUALLY(*has_started);
    launch_at(trap, 1, 1, NULL, stream);
    FAILS(SN_DEVICE_FAULT, "executes a trap", sn_stream_synchronize(other, PATIENCE));
}

SOFT_TEST(ptx_fault_stops_another_streams_loop) {
    fault_beside(PTX_HEADER PTX_KERNEL("k") "st.u32 [%x0], 1; AGAIN: bra AGAIN; }");
}

SOFT_TEST(ptx_fault_stops_another_streams_recursion) {
    fault_beside(PTX_HEADER ".func f(.reg .b32 n) { .reg .pred p; sub.u32 n, n, 1; setp.eq.u32 p, n, 0; @p ret;"
                            "call f, (n); call f, (n); }" PTX_KERNEL("k") "st.u32 [%x0], 1; call f, (99); }");
}

/* Under -G, the toolkit's own functions have no lines. */
SOFT_TEST(ptx_fault_asks_for_no_lines_that_the_file_has) {
    use_device();
    SN_SCOPED sn_kernel kernel =
        kernel_in(PTX_HEADER ".func f() { trap; } .entry k(.param .u64 p) { .loc 1 12 3\n call f; }\n.file 1 \"a.cu\"");
    launch_at(kernel, 1, 1, NULL, stream);
    expect_fault("called from a.cu:12", "(line 4 of the PTX)");
}

SOFT_TEST(ptx_fault_names_its_source_lines) {
    use_device();
    SN_SCOPED sn_kernel kernel = kernel_in(
        PTX_HEADER ".func helper() { .loc 1 5 3\n .loc 2 20 1, function_name $L__s0, inlined_at 1 5 3\n"
                   ".loc 2 30 1, function_name $L__s1+4, inlined_at 2 20 1\n trap; }\n"
                   ".entry k(.param .u64 p) { .loc 1 12 3\n call helper; }\n"
                   ".file 1 \"a%s.cu\"\n.file 2 \"b.h\", 1700000000, 99\n.section .debug_str { $L__s0: .b8 0 }");
    launch_at(kernel, 1, 1, NULL, stream);
    expect_fault("at b.h:30, inlined at a%s.cu:5, called from a%s.cu:12", "(line 7 of the PTX)");
}

SOFT_TEST(ptx_fault_names_its_kernel_as_the_source_does) {
    use_device();
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_kernel kernel = {0};
    OK(load_text(PTX_HEADER PTX_KERNEL("_ZN3img4blurIfEEvPT_") "trap; }", &library));
    OK(sn_library_kernel(library, "img::blur<float>", &kernel));
    launch_at(kernel, 1, 1, NULL, stream);
    expect_fault("kernel \"img::blur<float>\", block", "trap");
}
