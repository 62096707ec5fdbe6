/* What the commands of `sennet store` share. */
#pragma once

#include "command.h"

extern const struct command store_serve_command, store_load_command, store_save_command, store_ls_command;

/* Lets this process have as many descriptors as it may. Each allocation in a parcel takes one. */
void raise_descriptor_limit(void);

/* Connects to the store that --name chooses. Only with --timeout does this wait for a server to start. */
bool open_store(const struct request *request, sn_store *store);

/* Gives the timeout for a call that waits only for the server. */
int answer_timeout(const struct request *request);

/* Writes a store's keys, memory and process as a line of text. */
enum { TOTALS_SIZE = 256 };
const char *format_totals(const sn_store_stats *stats, char out[static TOTALS_SIZE]);
#define TOTALS_TEXT(stats) format_totals(stats, (char[TOTALS_SIZE]){0})
