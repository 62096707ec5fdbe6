/** @file
 * The store in C++. A null name means "store". */
#ifndef SENNET_STORE_HPP
#define SENNET_STORE_HPP

#include <sennet/parcel.hpp>

namespace sennet {

/** @cond */
namespace detail {

/* Lets C call a function that may throw. The exception is kept until the C call has returned. */
template <typename Function> class callback {
public:
    explicit callback(Function &function) : function_(function) {}

    template <typename Argument> static sn_status run(void *pointer, const Argument &argument) noexcept {
        auto &self = *static_cast<callback *>(pointer);
        try {
            if (!self.thrown_)
                self.function_(argument);
        } catch (...) {
            self.thrown_ = std::current_exception();
        }
        return self.thrown_ ? SN_INTERRUPTED : SN_OK;
    }

    void finish(sn_status status) const {
        if (thrown_)
            std::rethrow_exception(thrown_);
        check(status);
    }

private:
    Function &function_;
    std::exception_ptr thrown_;
};

} // namespace detail
/** @endcond */

/** Serves a store from this process, for as long as it lives. */
class store_server : public owner<sn_store_server> {
public:
    using owner::owner;
    explicit store_server(text name, sn_store_server_options options = {}) {
        check(sn_store_server_create(name, detail::sized(options), out()));
    }

    /** Returns if the server is still running after that time, and throws the cause once it cannot go on. */
    void wait(timeout duration = forever) const {
        if (sn_status status = sn_store_server_wait(*this, duration.ms()); status != SN_TIMEOUT)
            check(status);
    }
};

/** One version of a key. Unless it was put as writable, take its buffers as `const T`. */
class entry : public parcel {
public:
    uint64_t version() const noexcept { return version_; }

private:
    friend class store;
    friend class attached;
    uint64_t version_ = 0;
};

/** What store::list() gives. It has its own copies of the key and the holders. */
struct entry_info : sn_entry_info {
    std::string key;
    std::vector<int32_t> holders;
};

/** An attachment: a key at fixed addresses, as in attachment.h. */
class attached : public owner<sn_attached> {
public:
    using owner::owner;

    template <typename T> tensor<T> get_tensor(text name) const {
        owner<sn_buffer> memory;
        auto info = detail::describe<sn_tensor_info>(sn_attached_get_tensor, *this, name, memory.out());
        detail::expect_element<T>(name, info.element);
        return {buffer<T>(memory.detach()), info};
    }
    entry parcel() const {
        entry found;
        check(sn_attached_parcel(*this, found.out(), &found.version_));
        return found;
    }
    void use_on(sn_stream user) const { check(sn_attached_use_on(*this, user)); }
    void sleep(timeout wait = forever) const { check(sn_attached_sleep(*this, wait.ms())); }

    /** These return the version that is now mapped. */
    uint64_t update(timeout wait = forever) const {
        return detail::get<uint64_t>(sn_attached_update, *this, wait.ms());
    }
    uint64_t wake(timeout wait = forever) const { return detail::get<uint64_t>(sn_attached_wake, *this, wait.ms()); }
};

/** A client's connection to a store. Its members are the calls of store.h. */
class store : public owner<sn_store> {
public:
    using owner::owner;
    explicit store(text name, timeout wait = forever) { check(sn_store_open(name, wait.ms(), out())); }

    /** Returns the new version. */
    uint64_t put(text key, sn_parcel contents, sn_put_options options = {}, timeout wait = forever) const {
        return detail::get<uint64_t>(sn_store_put, *this, key, contents, detail::sized(options), wait.ms());
    }

    entry get(text key, timeout wait = forever) const { return get(key, 0, wait); }
    entry get(text key, uint64_t newer_than, timeout wait) const {
        entry found;
        check(sn_store_get(*this, key, newer_than, wait.ms(), found.out(), &found.version_));
        return found;
    }

    /** `make()` returns a sennet::parcel. If it throws, the next client is chosen, and you get that exception. */
    template <typename Make> entry get_or_make(text key, Make &&make, timeout wait = forever) const {
        static_assert(std::is_base_of_v<owner<sn_parcel>, decltype(make())>,
                      "sennet::store: get_or_make's function must return a sennet::parcel, by value");
        auto make_parcel = [&](sn_parcel *made) { *made = make().detach(); };
        detail::callback guarded(make_parcel);
        auto call = [](void *self, sn_parcel *made) { return decltype(guarded)::run(self, made); };
        entry found;
        guarded.finish(sn_store_get_or_make(*this, key, call, &guarded, wait.ms(), found.out(), &found.version_));
        return found;
    }

    /** Lists every version, in order of key and then version. */
    std::vector<entry_info> list(timeout wait = forever) const {
        std::vector<entry_info> all;
        auto keep = [&](sn_entry_info info) {
            const char *key = std::exchange(info.key, nullptr);
            const int32_t *holders = std::exchange(info.holders, nullptr);
            all.push_back({info, key, {holders, holders + info.holder_count}});
        };
        detail::callback guarded(keep);
        auto call = [](const sn_entry_info *info, void *self) { decltype(guarded)::run(self, *info); };
        guarded.finish(sn_store_list(*this, wait.ms(), call, &guarded));
        return all;
    }

    /** `keep_waiting()` is not copied, so it must outlast the store and its attachments. */
    template <typename Function> void set_wait_callback(Function &keep_waiting) const {
        static_assert(std::is_nothrow_invocable_r_v<bool, Function &>,
                      "sennet::store: the wait callback must be noexcept, and return a bool");
        auto call = [](void *function) -> bool { return (*static_cast<Function *>(function))(); };
        check(sn_store_set_wait_callback(*this, call, const_cast<std::remove_const_t<Function> *>(&keep_waiting)));
    }

    entry load(text key, sn_device on, text path, sn_load_options options = {}, timeout wait = forever) const {
        entry found;
        check(sn_store_load(*this, key, on, path, detail::sized(options), wait.ms(), found.out(), &found.version_));
        return found;
    }

    attached attach(text key, sn_device on = {}, timeout wait = forever) const {
        return attached(detail::get<sn_attached>(sn_store_attach, *this, key, on, wait.ms()));
    }
    descriptor watch(text key, uint64_t newer_than) const {
        return descriptor(detail::get<int>(sn_store_watch, *this, key, newer_than));
    }
    void remove(text key, timeout wait = forever) const { check(sn_store_remove(*this, key, wait.ms())); }
    void park(text key, timeout wait = forever) const { check(sn_store_park(*this, key, wait.ms())); }
    sn_store_stats stats(timeout wait = forever) const {
        return detail::describe<sn_store_stats>(sn_store_observe, *this, wait.ms());
    }
};

} // namespace sennet

#endif
