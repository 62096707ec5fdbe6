/* Makes random sequences of calls in two processes, and compares the memory with a model: an array of bytes for each
 * allocation. PROPERTY_SEED chooses the sequences. */
#include "routes.h"

enum { VIEWS = 12, REMOTES = 4, STEPS = 1500, CELLS = 24, MAPPED = ROUTE_COUNT };
#define CELL (256 * KiB) /* Only each cell's first byte is written or read. */

/* In the model, a byte of 0 means that nothing has written that cell. */
struct model {
    uint8_t cells[CELLS];
    sn_range range; /* while pages are still being mapped into it */
    size_t pages;
};

static struct view_model {
    sn_buffer buffer;
    struct model *model;
    size_t first, count;
    bool growable;
} views[VIEWS], remotes[REMOTES];

static struct model models[STEPS];
static uint64_t state;
static sn_stream streams[2];
static sn_event baton; /* orders all work, whichever stream it is on */

static size_t pick(size_t count) {
    return next_random(&state) % count;
}

static void read_cells(sn_buffer buffer, uint8_t cells[CELLS], sn_stream on) {
    for (size_t i = 0; i < size_of(buffer) / CELL; i++) {
        SN_SCOPED sn_buffer cell = slice_of(buffer, i * CELL, 1);
        OK(sn_buffer_download(&cells[i], cell, 1, on));
    }
}

static void expect_cells(const struct view_model *view, const uint8_t cells[CELLS]) {
    for (size_t i = 0; i < view->count; i++)
        if (view->model->cells[view->first + i])
            EQUAL(cells[i], view->model->cells[view->first + i]);
}

enum errand { HOLD, READ, WRITE, RETURN, QUIT };

PEER(model_partner) {
    sn_buffer held[REMOTES] = {0};
    for (enum errand errand; (errand = (enum errand)hear(PARENT)) != QUIT;) {
        sn_buffer *buffer = &held[hear(PARENT)];
        uint8_t cells[CELLS] = {0};
        if (errand == HOLD) {
            SN_SCOPED sn_parcel parcel = receive(PARENT);
            OK(sn_release(*buffer));
            *buffer = get(parcel, 0);
        } else if (errand == RETURN) {
            send_and_release(parcel_with(0, *buffer), PARENT);
        } else if (errand == WRITE) {
            SN_SCOPED sn_buffer cell = slice_of(*buffer, 0, 1);
            OK(sn_buffer_upload(cell, &(uint8_t){(uint8_t)hear(PARENT)}, 1, stream));
        } else {
            read_cells(*buffer, cells, stream);
        }
        send_bytes(PARENT, cells, sizeof cells, -1);
    }
    for (size_t i = 0; i < REMOTES; i++)
        OK(sn_release(held[i]));
}

static void replace(struct view_model *view, struct view_model with) {
    OK(sn_release(view->buffer));
    *view = with;
}

/* Maps one more page, and widens the view to all the mapped pages. */
static void map_more(struct view_model *view, struct model *model) {
    SN_SCOPED sn_physical physical = {0};
    sn_buffer buffer;
    OK(sn_physical_create(device, 2 * MiB, OPTIONS(sn_physical_options, .exportable = true), &physical));
    OK(sn_range_map(model->range, model->pages * 2 * MiB, physical));
    OK(sn_range_set_access(model->range, model->pages++ * 2 * MiB, 2 * MiB, device, SN_ACCESS_READ_WRITE));
    OK(sn_range_buffer(model->range, 0, model->pages * 2 * MiB, &buffer));
    replace(view, (struct view_model){buffer, model, 0, model->pages * 2 * MiB / CELL});
    if (view->count == CELLS)
        sn_release_if_live(&model->range), model->range.id = 0;
}

static void create(struct view_model *view, struct model *model) {
    size_t route = pick(ROUTE_COUNT + 1), count = 1 + pick(CELLS / 2);
    if (route == MAPPED) {
        OK(sn_range_reserve(device, CELLS * CELL, 0, &model->range));
        map_more(view, model);
    } else if (route == GROWN) {
        replace(view, (struct view_model){.model = model, .count = count, .growable = true});
        OK(sn_buffer_create_growable(device, count * CELL, CELLS * CELL, &view->buffer));
    } else {
        replace(view, (struct view_model){new_shareable((enum route)route, count * CELL), model, 0, count});
    }
}

static sn_stream next_stream(void) {
    sn_stream chosen = streams[pick(2)];
    OK(sn_stream_wait_event(chosen, baton));
    return chosen;
}

static void queue_work(struct view_model *to, struct view_model *from) {
    size_t target = pick(to->count), source = from->model ? pick(from->count) : 0;
    SN_SCOPED sn_buffer cell = slice_of(to->buffer, target * CELL, 1);
    uint8_t *byte = &to->model->cells[to->first + target];
    sn_stream on = next_stream();
    delay_stream(on, (unsigned)pick(300));
    if (from->model && from->model != to->model && pick(2)) {
        SN_SCOPED sn_buffer other = slice_of(from->buffer, source * CELL, 1);
        OK(sn_buffer_copy(cell, other, on));
        *byte = from->model->cells[from->first + source];
    } else {
        OK(sn_buffer_fill(cell, *byte = (uint8_t)(1 + pick(200)), on));
    }
    OK(sn_event_record(baton, on));
}

static void run_errand(int socket, struct view_model *view) {
    struct view_model *remote = &remotes[pick(REMOTES)];
    enum errand errand = remote->model ? (enum errand)pick(QUIT) : HOLD;
    tell(socket, errand);
    OK(sn_event_synchronize(baton, PATIENCE));
    tell(socket, (uint64_t)(remote - remotes));
    if (errand == HOLD) {
        send_and_release(parcel_with(0, view->buffer), socket);
        *remote = (struct view_model){{0}, view->model, view->first, view->count};
    } else if (errand == RETURN) {
        SN_SCOPED sn_parcel parcel = receive(socket);
        replace(view, (struct view_model){get(parcel, 0), remote->model, remote->first, remote->count});
    } else if (errand == WRITE) {
        tell(socket, remote->model->cells[remote->first] = (uint8_t)(1 + pick(200)));
    }
    uint8_t cells[CELLS];
    receive_bytes(socket, cells, sizeof cells);
    if (errand == READ)
        expect_cells(remote, cells);
}

static void step(int socket, struct model *unused_model) {
    struct view_model *view = &views[pick(VIEWS)], *other = &views[pick(VIEWS)];
    size_t choice = pick(12), first = view->model ? pick(view->count) : 0;
    uint8_t cells[CELLS] = {0};
    if (choice == 0 || !view->model) {
        create(view, unused_model);
    } else if (choice == 1) {
        replace(view, (struct view_model){0});
    } else if (choice == 2) {
        size_t count = 1 + pick(view->count - first);
        replace(other, (struct view_model){slice_of(view->buffer, first * CELL, count * CELL), view->model,
                                           view->first + first, count});
    } else if (choice == 3 && view->growable) {
        view->count += pick(CELLS - view->count + 1);
        OK(sn_buffer_resize(view->buffer, view->count * CELL, 0));
    } else if (choice == 3 && view->model->range.id) {
        map_more(other, view->model);
    } else if (choice == 4) {
        EQUAL(size_of(view->buffer), view->count * CELL);
        read_cells(view->buffer, cells, next_stream());
        expect_cells(view, cells);
    } else if (choice <= 6) {
        run_errand(socket, view);
    } else {
        queue_work(view, other);
    }
}

TEST(random_calls_agree_with_a_model) {
    const char *seed = getenv("PROPERTY_SEED");
    state = seed ? strtoull(seed, NULL, 10) : 1;
    struct peer partner = peer_start(model_partner);
    SN_SCOPED sn_stream second = new_stream();
    streams[0] = stream;
    streams[1] = second;
    OK(sn_event_create(device, NULL, &baton));
    for (size_t i = 0; i < STEPS; i++)
        step(partner.socket, &models[i]);
    for (size_t i = 0; i < VIEWS; i++)
        OK(sn_release(views[i].buffer));
    for (size_t i = 0; i < STEPS; i++)
        OK(sn_release(models[i].range));
    OK(sn_release(baton));
    tell(partner.socket, QUIT);
    dismiss(partner);
}
