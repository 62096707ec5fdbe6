/* The ways in which people write a shape, an element type or a size. A mistake ends the process as bad usage. */
#pragma once

#include <sennet/channel.h>

/* Sets the rank and shape of `part` from text such as 4,4,3 or 4x4x3 or (4, 4, 3). */
void parse_shape(const char *text, sn_part *part);

/* Takes the name of an element, or an alias such as fp16, half or torch.float16, in any letter case. */
sn_element parse_dtype(const char *text);

/* Gives the bytes in 80G, 1.5GiB or 500 MB. `unit` is null, unless it came apart from the number. */
uint64_t parse_size(const char *text, const char *unit);

/* Finds the element whose sn_element_name() is exactly `name`. */
bool find_element(const char *name, sn_element *element);
