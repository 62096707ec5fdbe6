// Owners, errors and timeouts.
#include "cpp_handles.hpp"
#include "harness.hpp"

#include <fcntl.h>
#include <limits>

// Each owner by its handle's name.
namespace named {
using namespace sennet;
using buffer = sennet::buffer<char>;
using kernel = sennet::kernel<>;
using producer = sennet::producer<char>;
using consumer = sennet::consumer<char>;
} // namespace named

// Releasing goes by the id alone, so a buffer's id shows what an owner of any kind releases.
template <typename Owner, typename Handle> static void check_moves() {
    static_assert(std::is_base_of_v<sennet::owner<Handle>, Owner>);
    static_assert(!std::is_copy_constructible_v<Owner> && !std::is_copy_assignable_v<Owner>);
    static_assert(std::is_nothrow_move_constructible_v<Owner> && std::is_nothrow_move_assignable_v<Owner>);
    static_assert(!std::is_convertible_v<Handle, Owner> && !std::is_constructible_v<Owner, Owner &>);
    sn_buffer first = named::buffer(device, 1).detach(), second = named::buffer(device, 1).detach();
    {
        Owner last(Handle{second.id});
        {
            Owner made(Handle{first.id});
            Owner moved(std::move(made));
            last = std::move(moved);
            CHECK(!made && !moved && !is_live(second));
        }
        Owner &same = last;
        last = std::move(same);
        CHECK(last.handle().id == first.id && is_live(first));
    }
    CHECK(!is_live(first));
}

TEST(cpp_every_handle_has_an_owner_that_releases_nothing_once_moved_from) {
    int kinds = 0;
#define CHECK_MOVES(kind) check_moves<named::kind, sn_##kind>(), kinds++;
    EACH_HANDLE(CHECK_MOVES)
#define COUNT(kind) kinds--;
    SN_RELEASABLE_(COUNT)
    CHECK(kinds == 0);
}

TEST(cpp_no_handle_goes_to_a_kernel_as_a_value) {
#define CHECK_ARGUMENT(type) CHECK(sn_args(SN_ARGS(sn_##type{})).items->kind != SN_ARG_VALUE);
    EACH_HANDLE(CHECK_ARGUMENT)
    sennet::buffer<float> values(device, 1);
    THROWS(SN_INVALID_ARGUMENT, "argument 1 is a handle that no kernel can use",
           sennet::launch(scale_kernel().handle(), {1, 1}, stream, values, sennet::attached(), 2.0f, 1U));
}

TEST(cpp_owners_convert_to_and_from_c_handles) {
    sennet::buffer<int> values;
    sennet::check(sn_buffer_create(device, SN_MEMORY_DEVICE, 8, values.out()));
    sn_buffer first = values;
    sennet::check(sn_buffer_create(device, SN_MEMORY_DEVICE, 6, values.out()));
    CHECK(!is_live(first) && is_live(values));

    sn_buffer odd = values.detach();
    CHECK(!values && values.size() == 0 && is_live(odd));
    THROWS(SN_INVALID_ARGUMENT, "6 bytes is not a whole number", sennet::buffer<int>{odd});
    CHECK(!is_live(odd));

    sennet::stream retained = sennet::stream::retain(stream);
    CHECK(sennet::stream::borrow(device, retained.native()).native() == retained.native());
    CHECK(sn_release(retained) == SN_OK); // The owner's own release then does no harm.
}

TEST(cpp_descriptor_is_closed_once) {
    int fd = dup(STDERR_FILENO);
    {
        sennet::descriptor last;
        {
            sennet::descriptor first(fd);
            last = std::move(first);
        }
        CHECK(last == fd && fcntl(fd, F_GETFD) >= 0);
    }
    CHECK(fcntl(fd, F_GETFD) < 0);
}

TEST(cpp_errors_carry_the_status_and_the_message) {
    THROWS(SN_NO_DEVICE, "sn_device_get", sennet::device(99));
    THROWS(SN_BAD_HANDLE, "sn_stream_synchronize", sennet::stream().synchronize());
    THROWS(SN_INVALID_ARGUMENT, "a zero byte follows \"cut\"", sennet::listener(std::string("cut\0off", 7)));
}

template <typename Duration> constexpr int ms(Duration duration) {
    return sennet::timeout(duration).ms();
}

TEST(cpp_timeouts_round_up_and_never_wrap) {
    using namespace std::chrono;
    using real = duration<double>;
    static_assert(ms(0s) == 0 && ms(1ns) == 1 && ms(1000us) == 1 && ms(1001us) == 2 && ms(1.5s) == 1500);
    static_assert(ms(-1ms) == 0 && ms(-1ns) == 0 && ms(hours::min()) == 0 && sennet::forever.ms() == SN_FOREVER);
    static_assert(ms(milliseconds(INT_MAX)) == INT_MAX && ms(milliseconds(INT_MAX) + 1us) == SN_FOREVER);
    static_assert(ms(hours::max()) == SN_FOREVER && ms(duration<uint64_t>::max()) == SN_FOREVER);
    static_assert(!std::is_convertible_v<int, sennet::timeout>);
    CHECK(ms(real(std::numeric_limits<double>::infinity())) == SN_FOREVER);
    CHECK(ms(real(std::numeric_limits<double>::quiet_NaN())) == 0);

    sennet::stream busy(device);
    sennet::event end(device);
    gate shut = shut_gate(busy);
    end.record(busy);
    THROWS(SN_TIMEOUT, "", busy.synchronize(-1ms));
    THROWS(SN_TIMEOUT, "", end.synchronize(1us));
    CHECK(!busy.query() && !end.query());
    open_gate(shut);
    busy.synchronize(hours::max());
    CHECK(end.query());
}
