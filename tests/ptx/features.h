/* The shape of every launch of features.cu. */
#pragma once

enum { BLOCKS = 6, THREADS = 128, WORDS = BLOCKS * THREADS };
