/* What the software device makes of PTX that is malformed, too large, or beyond it. */
#include "ptx_text.h"
#include "soft/ptx/ptx.h"

#define IN_KERNEL(code) PTX_HEADER PTX_KERNEL("k") code "\n}"

SOFT_TEST(ptx_mistake_is_named_with_its_line) {
    static const struct {
        const char *text, *wanted;
    } cases[] = {
        {"\n__global__ void k() {}", "line 2 of the PTX: expected \".version\", but found \"__global__\""},
        {PTX_HEADER PTX_KERNEL("k") "ret;", "line 5 of the PTX: expected an instruction or \"}\", but the text ends"},
        {PTX_HEADER "/* open\n\n", "line 4 of the PTX: a comment begins here and never ends"},
        {PTX_HEADER ".file 1 \"open\n", "line 4 of the PTX: a string begins here"},
        {PTX_HEADER "/*\n*/ \xc3\xa9", "line 5 of the PTX: the byte 0xc3"},
        {PTX_HEADER ".global .b8 a[2] = {1, 2, 3};", "line 4 of the PTX: \"a\" has too many values"},
        {PTX_HEADER ".global .u64 a = b;", "\"b\" is not a global variable or a function"},
        {PTX_HEADER ".global .align 3 .b8 a;", "power of 2"},
        {PTX_HEADER ".global .i32 a;", "\".i32\" is not a type"},
        {PTX_HEADER ".reg .b32 a;", "inside a function"},
        {PTX_HEADER ".func f() {}\n.func f() {}", "line 5 of the PTX: \"f\" is defined twice"},
        {PTX_HEADER ".func f(.param .b32 a) {}\n.entry k() { call f; }", "\"f\" has 1 parameters and 0 results"},
        {IN_KERNEL("frobnicate.u32 %r0;"), "line 5 of the PTX: \"frobnicate\" is not an instruction"},
        {IN_KERNEL("add.u32 %r0, %r1;"), "line 5 of the PTX: add.u32 does not take these operands"},
        {IN_KERNEL("add.u32 1, %r1, %r2;"), "does not take these operands"},
        {IN_KERNEL("ld.v2.u32 {%r0, %r1, %r2}, [%x0];"), "does not take these operands"},
        {IN_KERNEL("add.u32 %r0, %r1, %r2"), "line 6 of the PTX: expected \";\", but found \"}\""},
        {IN_KERNEL("mov.u32 %r8, 1;"), "line 5 of the PTX: \"%r8\" is not declared"},
        {IN_KERNEL("{ .reg .b32 t; } mov.u32 t, 1;"), "\"t\" is not declared"},
        {IN_KERNEL("mov.u32 %r0.y, 1;"), "no element \".y\""},
        {IN_KERNEL("mov.u64 %x0, 0x10000000000000000;"), "not a 64-bit number"},
        {IN_KERNEL("mov.u32 %r0, 1 / 0;"), "divides by zero"},
        {IN_KERNEL("bra AWAY;\n{ AWAY: }"), "line 5 of the PTX: there is no label \"AWAY\""},
        {IN_KERNEL("A:\nA:"), "line 6 of the PTX: \"A\" was already declared, on line 5"},
        {IN_KERNEL("@%r0 ret;"), "\"%r0\" is not a predicate"},
        {IN_KERNEL("call missing;"), "there is no function \"missing\""},
        {IN_KERNEL("call k;"), "is a kernel"},
    };
    use_device();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        FAILS(SN_INVALID_ARGUMENT, cases[i].wanted, load_text(cases[i].text, &(sn_library){0}));
}

static sn_status load_nested(const char *before, char open, const char *inside, char close, size_t depth) {
    char text[1000], *end = stpcpy(text, before);
    end = stpcpy((char *)memset(end, open, depth) + depth, inside);
    stpcpy((char *)memset(end, close, depth) + depth, open == '(' ? ";" : "");
    SN_SCOPED sn_library library = {0};
    return load_text(text, &library);
}

SOFT_TEST(ptx_past_a_limit_is_refused) {
    use_device();
    sn_library library;
    OK(load_nested(PTX_HEADER ".entry k()", '{', "", '}', PTX_MAX_NESTING));
    FAILS(SN_LIMIT, "line 4 of the PTX: braces nest more than 64 deep",
          load_nested(PTX_HEADER ".entry k()", '{', "", '}', PTX_MAX_NESTING + 1));
    OK(load_nested(PTX_HEADER ".global .u32 a = ", '(', "1", ')', PTX_MAX_NESTING));
    FAILS(SN_LIMIT, "nests more than 64", load_nested(PTX_HEADER ".global .u32 a = ", '(', "1", ')', 400));
    FAILS(SN_LIMIT, "more than 262144 registers", load_text(IN_KERNEL(".reg .b32 a<262144>;"), &library));
    FAILS(SN_LIMIT, "524288 bytes of local", load_text(IN_KERNEL(".local .b8 a[524289];"), &library));
    FAILS(SN_LIMIT, "bytes of shared", load_text(IN_KERNEL(".shared .b8 a[300000];"), &library));
    FAILS(SN_LIMIT, "65536 bytes of constant", load_text(PTX_HEADER ".const .b8 a[65536], b[1];", &library));
    FAILS(SN_LIMIT, "bytes of parameters", load_text(PTX_HEADER ".entry k(.param .b8 a[32765]) {}", &library));
    FAILS(SN_LIMIT, "larger than any memory", load_text(PTX_HEADER ".global .b64 a[1<<40][1<<40];", &library));
    FAILS(SN_OUT_OF_MEMORY, "no room for \"a\"", load_text(PTX_HEADER ".global .b8 a[1<<40];", &library));
    FAILS(SN_UNSUPPORTED, "64 bits", load_text(".version 8.0\n.target sm_50\n.address_size 32\n", &library));
    OK(load_text(IN_KERNEL(".shared .b8 a[200000], b[200000]; st.u8 [a], 1; st.u8 [b], 1;"), &library));
    FAILS(SN_LIMIT, "\"k\" has 400000 bytes of shared memory", sn_library_kernel(library, "k", &(sn_kernel){0}));
    OK(sn_release(library));
}

/* Writes `piece` many times, and returns the end. */
static char *repeat(char *end, const char *piece, size_t count) {
    while (count-- > 0)
        end = stpcpy(end, piece);
    return end;
}

/* Each of these takes time or memory out of all proportion to its text. */
SOFT_TEST(ptx_that_is_costly_to_load_is_refused) {
    setenv("SENNET_SOFT_MEMORY", "64", 1);
    use_device();
    sn_library library;
    FREED char *text = malloc(3 * MiB);
    CHECK(text);
    stpcpy(repeat(stpcpy(text, PTX_HEADER ".extern .global .b8 "), "a,a,a,a,", PTX_MAX_NAMES / 4), "a;");
    FAILS(SN_LIMIT, "line 4 of the PTX: more than 1048576 names", load_text(text, &library));
    char *end = repeat(stpcpy(text, PTX_HEADER ".entry k() { A: T: .branchtargets A"), ", A", 4096);
    repeat(end, "; brx.idx 0, T", 4097);
    FAILS(SN_LIMIT, "line 4 of the PTX: indexed branches have more than 16777216", load_text(text, &library));
    repeat(stpcpy(text, PTX_HEADER ".entry k() {"), "{ .global .align 65536 .b8 a; }", 1024);
    FAILS(SN_OUT_OF_MEMORY, "no room for \"a\"", load_text(text, &library));
}

SOFT_TEST(ptx_that_cannot_run_spoils_only_the_kernels_that_reach_it) {
    static const char text[] = PTX_HEADER
        ".func tensor() { .reg .b32 a; wmma.load.a.sync.aligned.row.m16n16k16.f16 {a, a}, [a], 16; }\n"
        ".func plain() {}\n"
        ".extern .func elsewhere(); .extern .global .u32 foreign; .global .u64 pointers[] = {plain, tensor};\n"
        ".entry direct() { .reg .b64 t; tex.2d.v4.f32.f32 {t, t, t, t}, [t, {t, t}]; }\n"
        ".entry calling() { call tensor; }\n"
        ".entry pointing() { .reg .b64 f; ld.u64 f, [pointers]; call f; }\n"
        ".entry clustered() .reqnctapercluster 2, 1, 1 {}\n"
        ".entry ranked() { .reg .b32 r; mov.u32 r, %cluster_ctarank; }\n"
        ".entry linked() { call elsewhere; }\n"
        ".entry borrowing() { st.global.u32 [foreign], 1; }\n"
        ".entry modified() { barrier.cluster.arrive; }\n" PTX_KERNEL("fine") "call plain; st.u32 [%x0], 9; }";
    static const char *const refusals[][2] = {
        {"direct", "kernel \"direct\" uses the instruction tex.2d.v4.f32.f32, on line 7 of the PTX"},
        {"calling", "wmma.load.a.sync.aligned.row.m16n16k16.f16, on line 4"},
        {"pointing", "wmma.load"},
        {"clustered", ".reqnctapercluster, on line 10"},
        {"ranked", "%cluster_ctarank, on line 11"},
        {"linked", "the external function elsewhere, on line 12"},
        {"borrowing", "foreign, on line 13"},
        {"modified", "barrier.cluster.arrive, on line 14"}};
    use_device();
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_kernel kernel = {0};
    SN_SCOPED sn_buffer out = new_counter();
    size_t count;
    OK(load_text(text, &library) | sn_library_kernel_names(library, NULL, 0, &count));
    EQUAL(count, COUNT_OF(refusals) + 1);
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        FAILS(SN_UNSUPPORTED, refusals[i][1], sn_library_kernel(library, refusals[i][0], &kernel));
    OK(sn_library_kernel(library, "fine", &kernel));
    launch_at(kernel, 1, 1, address_of(out), stream);
    EQUAL(read_counter(out, stream), 9);
}

SOFT_TEST(ptx_variables_start_with_their_values) {
    use_device();
    SN_SCOPED sn_library library = {0};
    OK(load_text(
        PTX_HEADER
        ".global .s16 grid[][2] = {{1}, {-2, 010}, {0b11, (1 << 4 | 3) * 2 - ~0}};"
        ".global .f32 floats[4] = {0.1, -1e-3, 0f7F800000, 3}; .const .f64 doubles[] = {1e300, 4.9e-324};"
        ".global .u64 pointer = generic(grid) + 4; .global .u8 bytes[2] = {0xff(grid), 0xff00(generic(grid))};",
        &library));
    SN_SCOPED sn_buffer grid = {0};
    OK(sn_library_global(library, "grid", &grid));
    uint64_t address = (uintptr_t)address_of(grid), pointer = address + 4;
    const struct {
        const char *name;
        const void *bytes;
        size_t size;
    } variables[] = {{"grid", (int16_t[]){1, 0, -2, 8, 3, 39}, 12},
                     {"floats", (float[]){0.1f, -1e-3f, __builtin_inff(), 3}, 16},
                     {"doubles", (double[]){1e300, 4.9e-324}, 16},
                     {"pointer", &pointer, 8},
                     {"bytes", &address, 2}};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        SN_SCOPED sn_buffer variable = {0};
        char bytes[16];
        OK(sn_library_global(library, variables[i].name, &variable));
        EQUAL(size_of(variable), variables[i].size);
        OK(sn_buffer_download(bytes, variable, variables[i].size, stream) | sn_stream_synchronize(stream, PATIENCE));
        CHECK(memcmp(bytes, variables[i].bytes, variables[i].size) == 0);
    }
}

SOFT_TEST(ptx_load_without_memory_leaks_nothing) {
    use_device();
    for (unsigned nth = 1, left = 0; left == 0; nth++) {
        SN_SCOPED sn_library library = {0};
        SN_SCOPED sn_kernel kernel = {0};
        fail_allocation(nth);
        sn_status status = load_text(PTX_HEADER ".global .u32 a, b; .shared .u32 s; .file 1 \"a.cu\"\n"
                                                ".func f() { A: bra A; }" PTX_KERNEL("k") "call f; }",
                                     &library);
        status = status ? status : sn_library_kernel(library, "k", &kernel);
        left = fail_allocation(0);
        EQUAL(status, left ? SN_OK : SN_OUT_OF_MEMORY);
    }
}
