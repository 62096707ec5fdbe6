/* Finding a kernel or a variable by the name that its source has. */
#pragma once

#include "base/status.h"

enum symbol_kind { SYMBOL_KERNEL, SYMBOL_VARIABLE };

/* Lists the symbols of one kind in PTX, in one allocation, which the caller frees. */
sn_status ptx_symbols(const char *ptx, enum symbol_kind kind, const char ***out, size_t *count);

/* Gives the one symbol that `wanted` names. If there is none or more than one, the message lists those to pick from. */
sn_status choose_symbol(const char *wanted, enum symbol_kind kind, const char *const *symbols, size_t count,
                        const char **out);
