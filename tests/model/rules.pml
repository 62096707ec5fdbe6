/* The rules that the models check. Spin prints a failed assertion, so each assertion begins with the name of its rule.
 * That is how check.sh knows that a broken variant fails for the right reason. */
hidden byte frames_are_whole = 1;         /* A frame is whole, and does not change, while a consumer uses it. */
hidden byte no_frame_is_lost = 1;         /* Each frame that is due to a consumer stays in the ring, and reaches it. */
hidden byte no_wake_up_is_lost = 1;       /* No thread is left asleep when its call could return. */
hidden byte no_stream_stalls = 1;         /* A producer and a consumer that both keep going reach the end. */
hidden byte failed_join_is_uncounted = 1; /* The producer never counts a consumer whose join timed out. */
hidden byte one_worker_at_a_time = 1;     /* No worker gets a frame that another holds, or still has kernels on. */
hidden byte no_frame_is_repeated = 1;     /* A frame that a worker has finished is neither put back nor dropped. */

#define REQUIRE(rule, condition) assert(rule && (condition))
