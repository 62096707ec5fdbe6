/* Finding the checkpoint in a model's folder, as model hubs and their caches lay one out. */
#pragma once

#include <limits.h>

#include "base/status.h"

/* Gives the index or the safetensors file that `path` stands for. Anything but a folder stands for itself. */
sn_status find_checkpoint(const char *path, char out[PATH_MAX]);

/* Whether a file is to be read as an index. */
bool is_index_path(const char *path);

/* Gives the path of `name` in the folder that holds `path`. */
sn_status path_beside(const char *path, const char *name, char out[PATH_MAX]);
