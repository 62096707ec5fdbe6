/* How the software device runs PTX. tests/ptx has the results of single instructions, and kernels written in CUDA. */
#include <fenv.h>

#include "ptx_text.h"

/* Runs the kernel "k" on a word that starts as 0, and returns the word. */
static unsigned result_of(const char *text, unsigned blocks, unsigned threads) {
    SN_SCOPED sn_kernel kernel = kernel_in(text);
    SN_SCOPED sn_buffer words = new_buffer(SN_MEMORY_DEVICE, 64), first = slice_of(words, 0, 4);
    OK(sn_buffer_fill(words, 0, stream));
    launch_at(kernel, blocks, threads, address_of(words), stream);
    return read_counter(first, stream);
}
#define RESULT(code, blocks, threads) result_of(PTX_HEADER PTX_KERNEL("k") code "}", blocks, threads)

SOFT_TEST(ptx_lanes_meet_again_after_diverging) {
    use_device();
#define COUNT_IF_TOGETHER "activemask.b32 %r7; setp.eq.u32 %p3, %r7, -1; @%p3 red.add.u32 [%x0], 1; ret;"
    /* A compiler puts a rare branch after the code that follows it. */
    EQUAL(RESULT("setp.lt.u32 %p0, %r0, 5; @%p0 bra RARE; JOIN:" COUNT_IF_TOGETHER "RARE: bra JOIN;", 1, 32), 32);
    EQUAL(RESULT("LOOP: setp.gt.u32 %p0, %r0, 0; sub.u32 %r0, %r0, 1; @%p0 bra LOOP;" COUNT_IF_TOGETHER, 1, 32), 32);
    EQUAL(RESULT("bra HEAD; OUT:" COUNT_IF_TOGETHER
                 "HEAD: setp.eq.u32 %p0, %r0, 0; @%p0 bra OUT; sub.u32 %r0, %r0, 1; bra HEAD;",
                 1, 32),
          32);
    EQUAL(RESULT("bra HEAD; HEAD: setp.ne.u32 %p0, %r0, 0; @%p0 bra BODY;" COUNT_IF_TOGETHER
                 "BODY: sub.u32 %r0, %r0, 1; bra HEAD;",
                 1, 32),
          32);
    EQUAL(RESULT("bra HEAD; BODY: sub.u32 %r0, %r0, 1; HEAD: setp.ne.u32 %p0, %r0, 0; @%p0 bra BODY;" COUNT_IF_TOGETHER,
                 1, 32),
          32);
    EQUAL(
        RESULT("and.b32 %r2, %r0, 1; T: .branchtargets A, B; brx.idx %r2, T; A: bra C; B: bra C; C:" COUNT_IF_TOGETHER,
               1, 32),
        32);
}

SOFT_TEST(ptx_shuffles_and_barriers_gather_lanes_from_both_branches) {
    use_device();
    EQUAL(RESULT("setp.lt.u32 %p0, %r0, 7; @%p0 bra FEW; shfl.sync.idx.b32 %r2, 1, 0, 31, -1; barrier.sync 0; bra SUM;"
                 "FEW: shfl.sync.idx.b32 %r2, 100, 31, 31, -1; barrier.sync 0; SUM: red.add.u32 [%x0], %r2;",
                 1, 64),
          7 * 1 + 25 * 100 + 32 * 1);
}

SOFT_TEST(ptx_locals_survive_a_call_that_grows_the_stack) {
    use_device();
    EQUAL(result_of(PTX_HEADER
                    ".func f() { .local .b32 big[999]; st.local.u32 [big], 7; } .func g(); .alias g, f;" PTX_KERNEL(
                        "k") ".local .b32 own; st.local.u32 [own], %r0; call g; ld.local.u32 %r2, [own];"
                             "red.add.u32 [%x0], %r2; }",
                    1, 32),
          31 * 32 / 2);
}

/* There are more of them than the checker keeps apart, and the last is read as part of a wider word. */
SOFT_TEST(ptx_shared_variables_keep_their_own_values) {
    use_device();
    char text[8000] = PTX_HEADER PTX_KERNEL("k"), *end = text + strlen(text);
    for (unsigned i = 0; i < 40; i++)
        end += sprintf(end, ".shared .align 8 .b32 s%u; st.shared.u32 [s%u], %u;", i, i, i);
    for (unsigned i = 0; i < 40; i++)
        end += sprintf(end, "ld.shared.v2.u32 {%%r2, %%r3}, [s%u]; red.add.u32 [%%x0], %%r2;", i);
    *end = '}';
    EQUAL(result_of(text, 1, 1), 39 * 40 / 2);
}

SOFT_TEST(ptx_spin_lock_passes_through_every_thread) {
    use_device();
    EQUAL(RESULT("SPIN: atom.cas.b32 %r2, [%x0+4], 0, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra SPIN;"
                 "ld.u32 %r3, [%x0]; add.u32 %r3, %r3, 1; st.u32 [%x0], %r3; membar.gl; atom.exch.b32 %r2, [%x0+4], 0;",
                 20, 70),
          20 * 70);
}

SOFT_TEST(ptx_blocks_can_wait_for_later_blocks) {
    use_device();
    EQUAL(RESULT("sub.u32 %r1, 63, %r1; SPIN: ld.volatile.u32 %r2, [%x0]; setp.ne.u32 %p0, %r2, %r1; @%p0 bra SPIN;"
                 "red.add.u32 [%x0], 1;",
                 64, 1),
          64);
}

/* Nothing marks this load as one that waits. */
SOFT_TEST(ptx_lane_that_loops_for_long_lets_the_others_run) {
    use_device();
    EQUAL(RESULT("setp.eq.u32 %p0, %r0, 1; @%p0 bra SET; SPIN: ld.u32 %r2, [%x0]; setp.eq.u32 %p1, %r2, 0;"
                 "@%p1 bra SPIN; SET: red.add.u32 [%x0], 1;",
                 1, 2),
          2);
}

/* A compiler often puts a loop's test after its body, and enters there. No branch then goes back to the loop's head. */
SOFT_TEST(ptx_loop_that_falls_into_its_head_lets_the_others_run) {
    use_device();
#define AWAIT_LAST_THREAD(again)                                                                                \
    "T: .branchtargets SET, BODY; setp.eq.u32 %p0, %r0, 39; @%p0 bra SET; bra HEAD; BODY: add.u32 %r3, %r3, 1;" \
    "HEAD: ld.volatile.u32 %r2, [%x0]; setp.eq.u32 %p1, %r2, 0;" again "SET: red.add.u32 [%x0], 1;"
    EQUAL(RESULT(AWAIT_LAST_THREAD("@%p1 bra BODY;"), 1, 40), 40);
    EQUAL(RESULT(AWAIT_LAST_THREAD("selp.u32 %r4, 1, 0, %p1; brx.idx %r4, T;"), 1, 40), 40);
}

SOFT_TEST(ptx_library_outlives_its_running_kernel) {
    use_device();
    SN_SCOPED sn_buffer flag = new_buffer(SN_MEMORY_PINNED, 4);
    _Atomic unsigned *stage = address_of(flag);
    *stage = 0;
    sn_kernel kernel = kernel_in(PTX_HEADER ".global .u32 three = 3;" PTX_KERNEL(
        "k") "atom.cas.b32 %r2, [%x0], 0, 1; SPIN: ld.volatile.u32 %r2, [%x0]; setp.lt.u32 %p0, %r2, 2; @%p0 bra SPIN;"
             "ld.u32 %r2, [three]; red.max.u32 [%x0], %r2; }");
    launch_at(kernel, 4, 64, stage, stream);
    EVENTUALLY(*stage == 1);
    OK(sn_release(kernel));
    *stage = 2;
    OK(sn_stream_synchronize(stream, PATIENCE));
    EQUAL(*stage, 3);
}

SOFT_TEST(ptx_barrier_does_not_wait_for_threads_that_have_exited) {
    use_device();
    EQUAL(RESULT("setp.ge.u32 %p0, %r0, 40; @%p0 exit; bar.red.popc.u32 %r2, 0, !%p0; st.u32 [%x0], %r2;", 1, 100), 40);
}

/* For 2.2 s, the first thread of block 0 only computes. Those of the others test the barrier too, but one also polls
 * global memory, one goes through an array, and one counts. */
SOFT_TEST(ptx_mbarrier_waits_for_a_thread_that_is_at_work) {
    use_device();
    EQUAL(RESULT(".shared .b64 b; setp.eq.u32 %p0, %r0, 0; @%p0 mbarrier.init.shared.b64 [b], 1; bar.sync 0;"
                 "@!%p0 bra WAIT; setp.ne.u32 %p0, %r1, 0; setp.eq.u32 %p2, %r1, 1; setp.eq.u32 %p3, %r1, 2;"
                 "mov.u64 %x1, %globaltimer; add.u64 %x1, %x1, 2200000000; add.u64 %x2, %x0, 8;"
                 "WORK: @%p0 mbarrier.test_wait.parity.shared.b64 %p1, [b], 0; @%p2 ld.volatile.u32 %r2, [%x2];"
                 "@%p3 xor.b64 %x2, %x2, 4; @%p3 ld.u32 %r2, [%x2]; div.u32 %r4, %r1, 3; add.u32 %r3, %r3, %r4;"
                 "setp.lt.u64 %p1, %globaltimer, %x1; @%p1 bra WORK; mbarrier.arrive.shared.b64 _, [b];"
                 "WAIT: mbarrier.test_wait.parity.shared.b64 %p1, [b], 0; @!%p1 bra WAIT; red.add.u32 [%x0], 1;",
                 4, 40),
          4 * 40);
}

/* ptxas takes the first two only for old GPUs, and the others only for those newer than the differential test's. */
SOFT_TEST(ptx_of_older_and_newer_gpus_runs) {
    use_device();
    EQUAL(RESULT("shfl.bfly.b32 %r2, %r0, 1, 31; setp.gt.u32 %p0, %r2, %r0; vote.ballot.b32 %r3, %p0;"
                 "st.u32 [%x0], %r3;",
                 1, 32),
          0x55555555);
    EQUAL(RESULT("max.abs.f32 %r2, 1.0, -4.0, 2.0; min.f32 %r2, 8.0, 5.0, %r2; st.u32 [%x0], %r2;", 1, 1), 0x40800000);
    EQUAL(RESULT("cvt.rn.f32.u32 %r2, %r0; sub.f32 %r2, 2.0, %r2; redux.sync.max.f32 %r3, %r2, -1;"
                 "redux.sync.max.abs.f32 %r4, %r2, -1; redux.sync.min.f32 %r5, %r2, -1; fma.rn.f32 %r2, %r3, %r4, %r5;"
                 "cvt.rni.u32.f32 %r2, %r2; st.u32 [%x0], %r2;",
                 1, 32),
          2 * 29 - 29);
    EQUAL(RESULT(
              "mov.f32 %r2, 3.0; mov.f32 %r3, 5.0; mov.b64 %x1, {%r2, %r3}; add.f32x2 %x2, %x1, %x1;"
              "mul.ftz.f32x2 %x2, %x2, %x1; fma.rz.f32x2 %x2, %x2, %x1, %x2; sub.f32x2 %x2, %x2, %x1;"
              "mov.b64 {%r2, %r3}, %x2; fma.rn.f32 %r2, %r2, 1000.0, %r3; cvt.rni.u32.f32 %r2, %r2; st.u32 [%x0], %r2;",
              1, 1),
          69 * 1000 + 295);
}

SOFT_TEST(ptx_ignores_the_callers_rounding_mode) {
    CHECK(fesetround(FE_UPWARD) == 0 && feclearexcept(FE_ALL_EXCEPT) == 0);
    use_device();
    EQUAL(RESULT("add.f32 %r2, 1.0, 1e-10; red.max.u32 [%x0], %r2;", 2000, 32), 0x3f800000);
    CHECK(fegetround() == FE_UPWARD && !fetestexcept(FE_ALL_EXCEPT));
}

SOFT_TEST(ptx_launch_is_captured_with_its_large_arguments) {
    use_device();
    SN_SCOPED sn_kernel kernel = kernel_in(
        PTX_HEADER ".entry k(.param .u8 c, .param .u64 out, .param .align 4 .b8 s[400]) .maxntid 8, 1, 1 {"
                   ".reg .b64 x; .reg .b32 a, b; ld.param.u64 x, [out]; ld.param.u8 a, [c]; ld.param.u32 b, [s+396];"
                   "add.u32 a, a, b; red.add.u32 [x], a; }");
    SN_SCOPED sn_buffer out = new_counter();
    SN_SCOPED sn_graph graph = {0};
    SN_SCOPED sn_executable executable = {0};
    unsigned words[100] = {[99] = 1000};
    sn_args args = {(sn_arg[]){{"\7", 1}, {&out, sizeof out, SN_ARG_BUFFER}, {words, sizeof words}}, 3};
    FAILS(SN_INVALID_ARGUMENT, "launch bounds allow 8 threads",
          sn_launch(kernel, OPTIONS(sn_launch_config, .grid = {1}, .block = {9}), stream, args));
    OK(sn_capture_begin(stream));
    OK(sn_launch(kernel, OPTIONS(sn_launch_config, .grid = {1, 2}, .block = {1, 1, 3}), stream, args));
    OK(sn_capture_end(stream, &graph) | sn_graph_instantiate(graph, &executable));
    words[99] = 0;
    OK(sn_executable_launch(executable, stream) | sn_executable_launch(executable, stream));
    EQUAL(read_counter(out, stream), 2 * 6 * 1007);
}

SOFT_TEST(ptx_printf_writes_to_standard_output) {
    use_device();
    SN_SCOPED sn_buffer memory = new_buffer(SN_MEMORY_PINNED, 256);
    struct call {
        char format[128], word[8];
        int32_t negative, letter, narrow, width;
        double real;
        uint64_t big;
        const char *string, *null;
    } *call = address_of(memory);
    *call = (struct call){
        "%+04d %c %hhx %*.2f %llu %.3s %s 100%% %n\n", "sennet", -7, 'x', 0x1ff, 7, 3.14159, UINT64_MAX, call->word};
    SN_SCOPED sn_kernel kernel =
        kernel_in(PTX_HEADER ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);" PTX_KERNEL(
            "k") "add.u64 %x1, %x0, 136; call (%r2), vprintf, (%x0, %x1); }");
    int ends[2], saved = dup(STDOUT_FILENO);
    CHECK(pipe(ends) == 0 && dup2(ends[1], STDOUT_FILENO) >= 0);
    launch_at(kernel, 1, 1, call, stream);
    OK(sn_stream_synchronize(stream, PATIENCE));
    char text[200] = "";
    CHECK(dup2(saved, STDOUT_FILENO) >= 0 && close(ends[1]) == 0 && read(ends[0], text, sizeof text - 1) > 0);
    CHECK(close(ends[0]) == 0 && close(saved) == 0);
    CHECK(strcmp(text, "-007 x ff    3.14 18446744073709551615 sen (null) 100% %n\n") == 0);
}
