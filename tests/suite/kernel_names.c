/* Finding kernels by their C++ names, and borrowing them. The symbols are from nvcc, and the full names from c++filt.
 */
#include "base/demangle.h"
#include "harness.h"
#include "runtime/kernel/names.h"

#define CUB "cub::CUB_300001_SM_750::"
#define THRUST "thrust::THRUST_300001_SM_750_NS::"

static const struct {
    const char *symbol, *name;
} known[] = {
    {"_Z5saxpyifPKfPf", "saxpy(int, float, float const*, float*)"},
    {"_ZN2ns5scaleIfEEvPT_PKS1_S1_m", "ns::scale<float>(float*, float const*, float, unsigned long)"},
    {"_ZN2ns5scaleI6__halfEEvPT_PKS2_S2_m", "ns::scale<__half>(__half*, __half const*, __half, unsigned long)"},
    {"_ZN36_GLOBAL__N__4146a8a8_4_n_cu_60b126a14anonEPj", "(anonymous namespace)::anon(unsigned int*)"},
    {"_ZN2ns3litILin3ELj256ELb1ELNS_1ME1ELc120ELl7EEEvv", "ns::lit<-3, 256u, true, (ns::M)1, (char)120, 7l>()"},
    {"_Z4packIJifEEvDpPT_", "pack<int, float>(int*, float*)"},
    {"_Z4packIJEEvDpPT_", "pack<>()"},
    {"_Z5applyIZ4mainEUlT_E_EvS0_", "apply<main::{lambda(auto:1)#1}>(main::{lambda(auto:1)#1})"},
    {"_Z5applyIZ4hostIfEvT_EUliE_EvS1_",
     "apply<host<float>(float)::{lambda(int)#1}>(host<float>(float)::{lambda(int)#1})"},
    {"_Z3arrILi4EEvPAT__fSt5arrayIiXT_EE", "arr<4>(float (*) [4], std::array<int, 4>)"},
    {"_Z4viafIXadL_Z2opfEEEvv", "viaf<&(op(float))>()"},
    {"_Z2ttI3BoxEvT_IiE", "tt<Box>(Box<int>)"},
    {"_Z2fpPFfiiEPA4_A5_iPKPVi", "fp(float (*)(int, int), int (*) [4][5], int volatile* const*)"},
    {"_ZN3cub17CUB_300001_SM_7506detail9histogram25DeviceHistogramInitKernelILi1EiiEEvN4cuda3std3__45arrayIiXT_EEENS7_"
     "IPT0_XT_EEENS0_9GridQueueIiEE",
     CUB "detail::histogram::DeviceHistogramInitKernel<1, int, int>(cuda::std::__4::array<int, 1>, "
         "cuda::std::__4::array<int*, 1>, " CUB "GridQueue<int>)"},
    {"_ZN6thrust23THRUST_300001_SM_750_NS8cuda_cub4core6detail13_kernel_agentINS1_8__unique9InitAgentIN3cub17CUB_"
     "300001_SM_75013ScanTileStateIiLb1EEEPiiEEJSA_mSB_EEEvDpT0_",
     THRUST "cuda_cub::core::detail::_kernel_agent<" THRUST "cuda_cub::__unique::InitAgent<" CUB
            "ScanTileState<int, true>, int*, int>, " CUB "ScanTileState<int, true>, unsigned long, int*>(" CUB
            "ScanTileState<int, true>, unsigned long, int*)"},
    {"_Z1kIKfEvv", "k<float const>()"},
    {"_Z5sizedIhEvPKT_astijlm", "sized<unsigned char>(unsigned char const*, signed char, short, unsigned short, int, "
                                "unsigned int, long, unsigned long)"},
    {"_Z1kIfEvv", "k<float>()"},
    {"_ZN5other5saxpyEv", "other::saxpy()"}};

static char room[DEMANGLING_ROOM];

static sn_status choose(const char *wanted, const char **out) {
    const char *symbols[COUNT_OF(known) + 2] = {"plain_c", "_Z3sf2IiEvT_NSt9enable_ifIXgtstS0_Li2EEiE4typeE"};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        symbols[2 + i] = known[i].symbol;
    this_thread.call = "choose";
    return choose_symbol(wanted, SYMBOL_KERNEL, symbols, COUNT_OF(symbols), out);
}

static bool finds(const char *wanted, const char *symbol) {
    const char *found;
    OK(choose(wanted, &found));
    return strncmp(found, symbol, strlen(symbol)) == 0;
}

COLD_TEST(symbols_are_demangled_as_by_the_toolchain) {
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        char name[1024];
        struct demangled parts = demangle(known[i].symbol, room);
        CHECK(parts.arguments && parts.parameters);
        snprintf(name, sizeof name, "%s%s%s", parts.name, parts.arguments, parts.parameters);
        if (strcmp(name, known[i].name) != 0)
            fail_test(__FILE__, __LINE__, "%s gave %s", known[i].symbol, name);
        CHECK(finds(name, known[i].symbol));
    }
}

COLD_TEST(kernel_is_found_however_its_name_is_typed) {
    CHECK(finds("saxpy", "_Z5saxpy") && finds(" ::saxpy\n", "_Z5saxpy") && finds("other :: saxpy(void)", "_ZN5other"));
    CHECK(finds("void saxpy(int, float, const float * __restrict__, float *)", "_Z5saxpy"));
    CHECK(finds("ns::scale< float >", "_ZN2ns5scaleIf") && finds("scale<__half>", "_ZN2ns5scaleI6"));
    CHECK(finds("scale(float *, const float *, float, std::size_t)", "_ZN2ns5scaleIf"));
    CHECK(finds("anon(unsigned *)", "_ZN36") && finds("lit<-3,256,true,(ns::M)1,(char)120,7L>", "_ZN2ns3lit"));
    CHECK(finds("k<const float>", "_Z1kIKf") && finds("k<float>", "_Z1kIf") && finds("pack<>", "_Z4packIJE"));
    CHECK(finds("DeviceHistogramInitKernel<1, int, int>", "_ZN3cub") && finds(" plain_c ", "plain_c"));
    CHECK(finds("sized<std::uint8_t>(const uint8_t *, int8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t)",
                "_Z5sized"));
    CHECK(finds("sf2<int>", "_Z3sf2")); /* Its parameters have an expression, which is not decoded. */
}

COLD_TEST(unclear_or_wrong_name_lists_the_kernels_to_pick_from) {
    const char *found;
    FAILS(SN_INVALID_ARGUMENT, "any of 2 kernels", choose("ns::scale", &found));
    CHECK(strstr(sn_last_error(), known[1].name) && strstr(sn_last_error(), known[2].name));
    CHECK(!strstr(sn_last_error(), "saxpy"));
    FAILS(SN_NOT_FOUND, "nearest are:\n    saxpy(int,", choose("Sapxy", &found));
    FAILS(SN_NOT_FOUND, "instantiate that template?); the nearest are:\n    ns::scale<",
          choose("ns::scale<double>", &found));
    FAILS(SN_NOT_FOUND, "nearest are:\n    " CUB, choose("DeviceHist", &found));
    FAILS(SN_NOT_FOUND, "nearest are:\n    plain_c\n", choose("plain_c(int)", &found));
    FAILS(SN_NOT_FOUND, "sf2<int>, whose symbol is _Z3sf2", choose("sf2<int>(int, int)", &found));
    const char *misses[] = {"", "::", "::scale<float>", "s::scale<float>", "axpy", "saxpy(int)", "scale<float", "%n"};
    for (size_t i = 0; i < COUNT_OF(misses); i++)
        FAILS(SN_NOT_FOUND, "no kernel", choose(misses[i], &found));
    FAILS(SN_NOT_FOUND, "no kernel", choose_symbol("saxpy", SYMBOL_KERNEL, NULL, 0, &found));
}

COLD_TEST(damaged_and_endless_symbols_are_survived) {
    static char symbol[200000];
    const char *endless[] = {"P", "1aI", "J", "Z", "Dp", "F", "A1_", "LZ", "XadL_Z1aI", "N1aIS_S_EE", "PFS_S_S0_E"};
    for (size_t i = 0; i < COUNT_OF(endless); i++) {
        for (char *end = stpcpy(symbol, "_Z1kI"); end < symbol + sizeof symbol - 16;)
            end = stpcpy(end, endless[i]);
        struct demangled parts = demangle(symbol, room);
        CHECK(strcmp(parts.name, "k") == 0 && !parts.arguments && !parts.parameters);
    }
    static const char codes[] = "NEIJSTLXZDpPKAF_019Ul"; /* Its zero cuts a symbol short. */
    uint64_t state = number_from("PROPERTY_SEED", 1);
    for (size_t round = 0; round < 20000; round++) {
        FREED char *damaged = strdup(known[round % COUNT_OF(known)].symbol);
        size_t length = strlen(damaged);
        for (int edit = 0; edit < 2; edit++)
            damaged[next_random(&state) % length] = codes[next_random(&state) % sizeof codes];
        struct demangled parts = demangle(damaged, room);
        CHECK(parts.name && (parts.arguments || !parts.parameters));
    }
}

COLD_TEST(kernels_of_ptx_are_listed_without_its_comments) {
    FREED const char **symbols = NULL;
    size_t count;
    OK(ptx_symbols("// .entry a(\n.file 1 \"//x/.entry b\"\n/* .entry c( */.visible .entry\r\n\t_Z1dv()\n{}\n"
                   ".entry e {}\n/* .entry f",
                   SYMBOL_KERNEL, &symbols, &count));
    CHECK(count == 2 && strcmp(symbols[0], "_Z1dv") == 0 && strcmp(symbols[1], "e") == 0);
}

static sn_status load_text(const char *text, sn_library *out) {
    return sn_library_load(device, text, strlen(text), out);
}

TEST(variable_is_found_by_its_cpp_name) {
    SN_SCOPED sn_library library = {0};
    SN_SCOPED sn_buffer table = {0}, bias = {0}, none = {0};
    OK(load_text(".version 7.0\n.target sm_60\n.address_size 64\n// .global .u32 comment;\n"
                 ".const .align 4 .b8 _ZN3img5tableE[1024];\n.global .align 4 .f32 _ZN3img4biasIfEE;\n"
                 ".visible .global .align 8 .f64 _ZN3img4biasIdEE = 0d3FF0000000000000;\n"
                 ".entry k(.param .u64 .ptr .global .align 4 p) {\n.reg .f32 f;\n.reg .u64 a;\nld.param.u64 a, [p];\n"
                 "ld.const.f32 f, [_ZN3img5tableE];\nst.global.f32 [a], f;\nret;\n}\n",
                 &library));
    OK(sn_library_global(library, "img::table", &table));
    OK(sn_library_global(library, "bias<double>", &bias));
    CHECK(size_of(table) == 1024 && size_of(bias) == 8);
    FAILS(SN_INVALID_ARGUMENT, "any of 2 variables", sn_library_global(library, "bias", &none));
    FAILS(SN_NOT_FOUND, "no variable \"tabel\"; the nearest are:\n    img::table",
          sn_library_global(library, "tabel", &none));
    size_t listed = 0;
    for (const char *line = sn_last_error(); (line = strchr(line, '\n')); line++)
        listed++;
    EQUAL(listed, 3);
    SN_SCOPED sn_buffer again = {0};
    OK(sn_library_global(library, "table", &again));
    CHECK(strstr(sn_last_error(), "tabel")); /* The miss on the way to a success leaves no message. */
}

TEST(path_or_source_in_place_of_a_binary_is_named_as_such) {
    sn_library library;
    FAILS(SN_INVALID_ARGUMENT, "a path needs sn_library_load_file", load_text("build/kernels.ptx", &library));
    FAILS(SN_INVALID_ARGUMENT, "CUDA source needs nvcc", load_text("__global__ void k() {}", &library));
}

static const char *find_by_name(const void *name, void **function) {
    return strcmp(name, "absent") == 0 ? "it is absent" : (OK(sn_kernel_native(kernel_named(name), function)), NULL);
}

TEST(borrowed_kernel_is_checked_and_tracks_its_buffers) {
    SN_SCOPED sn_kernel borrowed = {0}, permanent = {0};
    SN_SCOPED sn_buffer counter = new_counter();
    const sn_launch_config *config = OPTIONS(sn_launch_config, .grid = {1}, .block = {3});
    void *function;
    OK(sn_kernel_native(kernel_named("count_threads"), &function));
    FAILS(SN_INVALID_ARGUMENT, "sn_native_kind", sn_kernel_borrow(device, (sn_native_kind)2, function, &borrowed));
    if (!on_gpu) {
        FAILS(SN_UNSUPPORTED, "sennet_add_kernels", sn_kernel_borrow(device, SN_NATIVE_FUNCTION, function, &borrowed));
        driver.provider.name = "cuda"; /* The function is the software device's own, so the rest can run there too. */
    }
    OK(sn_kernel_borrow(device, SN_NATIVE_FUNCTION, function, &borrowed));
    FAILS(SN_NOT_FOUND, "(it is absent)", sn_kernel_borrow_symbol(device, "absent", find_by_name, &permanent));
    OK(sn_kernel_borrow_symbol(device, "count_threads", find_by_name, &permanent));
    driver.provider.name = on_gpu ? "cuda" : "soft";
    OK(sn_kernel_release(permanent));
    FAILS(SN_INVALID_ARGUMENT, "takes 8 bytes for argument 0", sn_launch(borrowed, config, stream, SN_ARGS(1)));
    SN_SCOPED sn_stream other = new_stream();
    OK(sn_stream_synchronize(stream, PATIENCE));
    struct gate gate = shut_gate(other);
    OK(sn_launch(borrowed, config, other, SN_ARGS(counter)) | sn_launch(permanent, config, other, SN_ARGS(counter)));
    FAILS(SN_TIMEOUT, "", sn_buffer_synchronize(counter, 0));
    open_gate(gate);
    EQUAL(read_counter(counter, other), 6);
}
