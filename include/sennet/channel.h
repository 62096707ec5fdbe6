/** @file
 * Channels: named streams of GPU frames from one process to others, with no copy. Names are as in socket.h.
 *
 * The producer loans a frame, queues work that fills it, and publishes it. A consumer receives it when that work has
 * finished, queues work that reads it, and releases it. Neither needs to synchronize a stream. A frame is an
 * sn_buffer that cannot be exported. A graph uses it through a stand-in; see sn_buffer_create_stand_in().
 *
 * A channel gives every frame to every consumer. A work queue also keeps each frame until one worker has finished it.
 */
#ifndef SENNET_CHANNEL_H
#define SENNET_CHANNEL_H

#include <sennet/element.h>

/** The most consumers and slots of a channel, and the most parts and user bytes of a frame. */
#define SN_MAX_CONSUMERS 64
#define SN_MAX_SLOTS 1024
#define SN_MAX_PARTS 1024
#define SN_MAX_USER_SIZE 65536

/** The most bytes of a description, the most deliveries of a frame, the most dropped frames that a producer remembers,
 * and the most consumers in one sn_consumer_receive_any(). */
#define SN_MAX_DESCRIPTION_SIZE 65536
#define SN_MAX_DELIVERIES 255
#define SN_MAX_DROPPED 65536
#define SN_MAX_SOURCES 256

/** One array in a frame, such as a plane of NV12 or a tensor of a batch. It must lie within the frame. */
typedef struct sn_part {
    char name[112];  /**< Ends with a zero. */
    uint64_t offset; /**< In bytes, from the frame's start. */
    sn_element element;
    uint32_t rank;
    uint64_t shape[SN_MAX_RANK];   /**< Outermost first. */
    uint64_t strides[SN_MAX_RANK]; /**< In bytes. Publish all zeros for a dense array: consumers get them filled in. */
} sn_part;

/** The information that goes with a frame. A stage in the middle of a pipeline can publish the information that it
 * received, while it still holds that frame. It must set `size` and the parts anew if its own layout differs. */
typedef struct sn_frame_info {
    uint32_t struct_size;
    uint32_t part_count;
    const sn_part *parts; /**< On receiving, this and `user` are valid until the frame is released. */
    const void *user;     /**< Your own bytes. */
    uint64_t user_size;
    uint64_t size;       /**< How many bytes of the slot are the frame. When publishing, 0 means all. */
    int64_t time_ns;     /**< Of CLOCK_MONOTONIC. When publishing, 0 means now. */
    uint64_t sequence;   /**< From 1, in the order of publishing. Publishing ignores this and the fields below. */
    uint64_t missed;     /**< How many frames a latest-frame consumer skipped just before this one. */
    uint64_t deliveries; /**< 1, plus the number of times that a worker has taken the frame and not finished it. */
} sn_frame_info;

/** What a producer says once about all of its frames. Every field is optional. sennet only passes it on. */
typedef struct sn_description {
    uint32_t struct_size;
    uint32_t size;        /**< Of `bytes`. */
    const void *bytes;    /**< Such as a video format or a camera's calibration. */
    char media_type[256]; /**< Of `bytes`, such as "application/json". It is printable ASCII, and ends with a zero. */
    sn_element element;   /**< If each frame is one array: its type, rank and shape. A rank of 0 says nothing. */
    uint32_t rank;
    uint64_t shape[SN_MAX_RANK];
} sn_description;

/** A field that is 0 takes the default in brackets. */
typedef struct sn_producer_options {
    uint32_t struct_size;
    uint32_t slots;         /**< Frames in the ring (8). Deep rings are much faster than shallow ones. */
    uint32_t loans;         /**< How many loans may be out at once (1). */
    uint32_t max_parts;     /**< For each frame (8). */
    uint32_t max_user_size; /**< For each frame (256). */
    uint32_t keep_last;     /**< Nonzero starts each new consumer on the last frame published. It takes one slot. */
    uint32_t allow_group;   /**< Nonzero admits the members of `group`. Otherwise only this user may connect. */
    uint32_t group;
    uint32_t queue; /**< Nonzero makes a work queue, which keeps frames even while it has no worker. No `keep_last`. */
    uint32_t max_deliveries;           /**< How often a queue delivers a frame before it drops that frame (3). */
    const sn_description *description; /**< It is copied (none). */
} sn_producer_options;

/** Makes the ring and takes the name. If the name's owner has died, it is taken over. If its owner is running, the
 * status is SN_IN_USE. */
SN_API sn_status sn_producer_create(sn_device device, const char *name, size_t frame_size,
                                    const sn_producer_options *options, sn_producer *out);

/** Ends the channel in good order, and waits for the work on the published frames. Consumers still get them all.
 * So do the workers that have joined, but no frame is delivered again from now on: call sn_producer_drain() first.
 *
 * A frame that was published while its stream was being captured cannot finish until that capture ends. The release
 * waits only a second for such a frame, which then arrives after the capture if this process is still running. */
SN_EXPORT sn_status sn_producer_release(sn_producer producer);

/** Ends the channel as failed: after the published frames, consumers get SN_PEER_GONE with up to 255 bytes of `reason`
 * in the message. Loans and publishing give SN_CLOSED from now on. You still release the producer. */
SN_API sn_status sn_producer_fail(sn_producer producer, const char *reason);

/** Waits until at least `count` consumers have joined, workers included. Any but a worker gets only the frames that are
 * published after it has joined. If too few have joined and the name is lost (see socket.h), this fails with the cause.
 */
SN_API sn_status sn_producer_await_consumers(sn_producer producer, int count, int timeout_ms);

/** Takes a free slot to write the next frame into.
 *
 * Waits up to `timeout_ms` while consumers hold every slot, then returns SN_TIMEOUT and names them. A loan beyond the
 * `loans` option is SN_LIMIT. The frame is yours until you publish or release it. Its bytes are an older frame's.
 * If the name is lost and the last consumer has left, nobody could get the frame, so this fails with the cause. */
SN_API sn_status sn_producer_loan(sn_producer producer, int timeout_ms, sn_buffer *frame);

/** Hands a loan to the consumers, behind the work now queued on every stream that used it. Returns at once.
 *
 * On success, the loan's handle and its slices are no longer valid. A loan that no stream has used is refused, since
 * that means a forgotten sn_buffer_address(). `info` may be null. */
SN_API sn_status sn_producer_publish(sn_producer producer, sn_buffer frame, const sn_frame_info *info);

/** As sn_producer_publish(), and gives the frame's sequence number, by which a queue reports a dropped frame. */
SN_API sn_status sn_producer_publish_numbered(sn_producer producer, sn_buffer frame, const sn_frame_info *info,
                                              uint64_t *sequence);

/** Waits until every published frame is finished or dropped. SN_TIMEOUT names who has the rest, or says that there is
 * no worker. If the channel is no queue, this waits until its every-frame consumers have finished with every frame. */
SN_API sn_status sn_producer_drain(sn_producer producer, int timeout_ms);

/** Takes the sequence numbers of up to `capacity` frames that a queue has dropped, in the order of dropping. Each is
 * reported once. Beyond SN_MAX_DROPPED untaken ones, the oldest are forgotten, and only the statistics count them. */
SN_API sn_status sn_producer_take_dropped(sn_producer producer, uint64_t *sequences, size_t capacity, size_t *count);

/** Gives a descriptor for poll or epoll, or -1. Do not read or close it: releasing the producer does that.
 *
 * It is readable while a loan would not wait, and sometimes earlier: loan with a timeout of 0, and expect SN_TIMEOUT,
 * or SN_LIMIT while every loan is out.
 */
SN_API sn_status sn_producer_descriptor(sn_producer producer, int *fd);

/** Makes the calls that are waiting on this producer return SN_INTERRUPTED, or the next one if none is. */
SN_API sn_status sn_producer_interrupt(sn_producer producer);

typedef struct sn_consumer_options {
    uint32_t struct_size;
    /** Nonzero takes the newest finished frame and skips older ones, so the producer never waits for this consumer.
     * Joining is SN_LIMIT unless the ring has this many slots: the producer's `loans`, plus 1, plus the `max_held` of
     * each such consumer, plus the largest `max_held` of the other consumers. */
    uint32_t latest;
    /** How many frames it may hold at once. The default is 2 with `latest`, or else no limit. With `latest` or
     * `worker`, a released frame counts until its work has run, and receiving waits for that. */
    uint32_t max_held;
    uint32_t writable; /**< Nonzero asks for frames to write to. It must be the only consumer, or gets SN_IN_USE. */
    /** Nonzero makes opening return at once, and receiving join whichever producer has the name. Each producer's end is
     * reported once. The next producer's frame size may differ. If a producer refuses the consumer, receiving says so.
     */
    uint32_t reconnect;
    uint32_t reserved; /**< Leave it 0. */
    sn_device device;  /**< Another GPU to read from, by peer access. By default, the producer's. */
    /** Nonzero joins a work queue as a worker, which gets the oldest whole frame that no other worker has. It cannot
     * be `latest` or `writable`. Joining is SN_UNSUPPORTED if the channel is no queue. */
    uint32_t worker;
    uint32_t reserved_2; /**< Leave it 0. */
} sn_consumer_options;

/** Joins a channel, waiting up to `timeout_ms` for its producer to start.
 *
 * A producer that is there gets 100 ms for each of its two answers, so that a timeout of 0 can succeed. After
 * SN_TIMEOUT, the producer has not counted this consumer. */
SN_API sn_status sn_consumer_open(const char *name, const sn_consumer_options *options, int timeout_ms,
                                  sn_consumer *out);

/** Leaves the channel. Frames that you hold stay valid until you release them. */
SN_EXPORT sn_status sn_consumer_release(sn_consumer consumer);

/** Gives the device that frames are for, or SN_NOT_FOUND while a reconnecting consumer has yet to meet a producer. */
SN_API sn_status sn_consumer_device(sn_consumer consumer, sn_device *out);

/** Fills `description`, whose `struct_size` you have set, from the producer that the consumer joined last. It is empty
 * if that producer gave none, and SN_NOT_FOUND is as above.
 *
 * Its bytes are copied to `bytes`, or the status is SN_LIMIT if they exceed `capacity`. A null `bytes` leaves them out.
 */
SN_API sn_status sn_consumer_description(sn_consumer consumer, sn_description *description, void *bytes,
                                         size_t capacity);

/** Takes the next whole frame, which does not change while you hold it or a slice of it. `info` may be null.
 *
 * sn_buffer_release() gives it back, behind the work queued on it. After the last frame comes SN_CLOSED if the producer
 * ended in good order, and SN_PEER_GONE if not. Asking while you hold `max_held` frames is SN_LIMIT.
 *
 * A worker's frame is finished once it has been released and that work has run. If the worker dies or faults before
 * then, another gets the frame. So that slow kernels do not gather frames, a worker with no `max_held` waits while the
 * work on its share of the slots is still running. The work on a frame that is delivered again runs alone. */
SN_API sn_status sn_consumer_receive(sn_consumer consumer, int timeout_ms, sn_buffer *frame, sn_frame_info *info);

/** Receives from whichever consumer has a frame, taking them in turns, and gives its index in `source`.
 *
 * A consumer's end or failure is returned in the same way, with its index. From then on that consumer is passed over,
 * unless it reconnects. So are null handles, and consumers that hold `max_held` frames.
 *
 * `source` is `count` if the status concerns no single consumer: SN_TIMEOUT, SN_NOT_FOUND once all have ended, SN_LIMIT
 * if all the rest hold `max_held` frames, or a bad argument. Interrupting any of the consumers ends the wait.
 * `info` may be null. */
SN_API sn_status sn_consumer_receive_any(const sn_consumer *consumers, size_t count, int timeout_ms, size_t *source,
                                         sn_buffer *frame, sn_frame_info *info);

/** Releases a worker's frame unfinished. It is delivered again once its slices and its queued work are gone, or dropped
 * if it has used up its deliveries. If there are other workers, they have 100 ms to take it before this one may.
 *
 * Handing back a slice releases that slice, and marks the whole frame. Any other buffer is refused, and stays yours. */
SN_API sn_status sn_frame_hand_back(sn_buffer frame);

/** Finishes a worker's frame that you go on holding: waits for the work queued on it, and then tells the producer.
 *
 * From then on it is never delivered again, and sn_producer_drain() does not wait for it. It keeps its slot until you
 * release it. You need this only where you cannot release a frame when you are done, as in a language with a collector.
 */
SN_API sn_status sn_frame_finish(sn_buffer frame, int timeout_ms);

/** As sn_producer_descriptor(): readable while there is a frame or an end to receive. It stays the same when
 * the consumer reconnects. */
SN_API sn_status sn_consumer_descriptor(sn_consumer consumer, int *fd);

/** Makes the calls that are waiting on this consumer return SN_INTERRUPTED, or the next one if none is. */
SN_API sn_status sn_consumer_interrupt(sn_consumer consumer);

typedef struct sn_consumer_stats {
    int32_t process; /**< As the producer sees it: 0 when it is outside the producer's PID namespace. */
    uint16_t latest;
    uint16_t writable;
    uint64_t lag;    /**< Frames published after the last one it received, or for a worker, those waiting for one. */
    uint64_t held;   /**< Frames that it holds, or has released with work still running. */
    uint64_t missed; /**< Frames that it has skipped. */
} sn_consumer_stats;

/** More about a consumer. One of release 0.1.0 reports neither `received` nor `age_ns`. */
typedef struct sn_consumer_details {
    uint32_t worker;   /**< Nonzero if it joined as a worker. */
    uint32_t blocking; /**< Nonzero if no slot is free, and this consumer is why. */
    uint64_t received;
    uint64_t redelivered; /**< How many of the received frames had been delivered before. */
    int64_t age_ns;       /**< From a frame's `time_ns` to its receipt, as a moving average over about 16 frames. */
} sn_consumer_details;

typedef struct sn_channel_stats {
    uint32_t struct_size;
    uint32_t slots;
    uint64_t frame_size;
    uint32_t max_parts;
    uint32_t max_user_size;
    uint64_t published;
    int32_t process; /**< The producer's, as it sees itself. */
    uint32_t consumer_count;
    sn_consumer_stats consumers[SN_MAX_CONSUMERS];
    /** These go with `consumers`, index for index. From here on, all is 0 for a producer of release 0.1.0. */
    sn_consumer_details details[SN_MAX_CONSUMERS];
    uint64_t device_bytes; /**< The ring's bytes on the GPU. */
    uint32_t full;         /**< Nonzero if no slot is free. */
    uint32_t queue;        /**< Nonzero for a work queue, which has the counts below. */
    uint64_t waiting;      /**< Frames that no worker has at present. */
    uint64_t finished;
    uint64_t dropped;     /**< Frames that used up their deliveries. */
    uint64_t redelivered; /**< How often a frame has been put back for another delivery. */
} sn_channel_stats;

/** Fills `stats`, whose `struct_size` you have set. */
SN_API sn_status sn_producer_stats(sn_producer producer, sn_channel_stats *stats);

/** The same from any process, without joining or starting CUDA. With no producer, it returns SN_NOT_FOUND at once. */
SN_API sn_status sn_channel_observe(const char *name, int timeout_ms, sn_channel_stats *stats);

/** As sn_consumer_description(), but from any process, in the manner of sn_channel_observe(). */
SN_API sn_status sn_channel_description(const char *name, int timeout_ms, sn_description *description, void *bytes,
                                        size_t capacity);

/** Calls `found` with the name of each channel in the folder of names, in order. It does not connect to them, so
 * a channel whose producer was killed is listed too. sn_channel_observe() tells which are alive. */
SN_API sn_status sn_channel_list(void (*found)(const char *name, void *argument), void *argument);

#endif
