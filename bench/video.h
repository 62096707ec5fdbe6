/* What video.c and the program video_pipeline say to each other. */
#pragma once

enum { VIDEO_SOCKET = 3, VIDEO_WARM_UP = 60, VIDEO_MAX_FRAMES = 20000 };

/* Each frame begins with its number, from 1. Both sides report the time of each number, in microseconds of
 * CLOCK_MONOTONIC: when it was pushed, or when it arrived. A frame that never arrived has 0. */
struct video_times {
    double of_frame[VIDEO_MAX_FRAMES + 1];
};
