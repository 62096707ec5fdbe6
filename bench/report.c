/* Timing both sides in turn, and reporting the results as text, as JSON and as a chart. */
#include "bench.h"

static struct result {
    struct row row;
    double goal;
} results[512];
static size_t result_count;

static int in_order(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

struct spread spread_of(double *values, size_t count) {
    qsort(values, count, sizeof *values, in_order);
    return (struct spread){values[count / 10], values[count / 2], values[count - 1 - count / 10]};
}

struct row compare(const char *name, round_function *ours, const char *peer, round_function *theirs, size_t rounds) {
    enum { MAX_ROUNDS = 1001 };
    double times[2][MAX_ROUNDS + 1];
    expect(rounds <= MAX_ROUNDS, "counting rounds");
    for (size_t round = 0; round <= rounds; round++)
        for (size_t turn = 0; turn < 2; turn++) { /* They take turns at going first, too. */
            size_t side = (round + turn) % 2;
            times[side][round] = side ? theirs() : ours();
        }
    struct row row = {"", peer, spread_of(times[0] + 1, rounds), spread_of(times[1] + 1, rounds)};
    snprintf(row.name, sizeof row.name, "%s", name);
    return row;
}

double ratio_of(const struct row *row) {
    return row->theirs.median > 0 ? row->ours.median / row->theirs.median : 0;
}

static void print_spread(struct spread spread) {
    int digits = spread.median < 10 ? 3 : spread.median < 1000 ? 1 : 0;
    char range[64];
    snprintf(range, sizeof range, "(%.*f to %.*f)", digits, spread.low, digits, spread.high);
    printf(" %9.*f %-20s", digits, spread.median, spread.high > spread.low ? range : "");
}

void report(struct row row, double goal) {
    if (row.ours.median == 0)
        return;
    if (result_count == 0)
        printf("%-34s %9s %-20s %9s %-20s %6s %5s\n", "", "sennet us", "(10% to 90%)", "peer us", "", "ratio", "goal");
    expect(result_count < COUNT_OF(results), "counting rows");
    results[result_count++] = (struct result){row, goal};
    printf(goal > 0 ? "%-34s" : "  %-32s", row.name);
    print_spread(row.ours);
    if (row.theirs.median > 0) {
        print_spread(row.theirs);
        printf(" %6.3f ", ratio_of(&row));
        goal > 0 ? printf("%5.2f", goal) : printf("%5s", "");
        printf("%s %s", goal > 0 && ratio_of(&row) > goal ? " MISSED" : "", row.peer);
    }
    printf("\n");
}

void report_as(const char *name, struct row row, double goal) {
    snprintf(row.name, sizeof row.name, "%s", name);
    report(row, goal);
}

static void write_rows(FILE *file, bool headlines) {
    const char *separator = "";
    for (const struct result *result = results; result < results + result_count; result++) {
        const struct row *row = &result->row;
        if ((result->goal > 0) != headlines)
            continue;
        fprintf(file, "%s\n  {\"name\": \"%s\", \"sennet_us\": %.4f, ", separator, row->name, row->ours.median);
        if (row->theirs.median > 0)
            fprintf(file, "\"peer\": \"%s\", \"peer_us\": %.4f}", row->peer, row->theirs.median);
        else
            fprintf(file, "\"peer\": null, \"peer_us\": null}");
        separator = ",";
    }
}

static void write_json(FILE *file, const char *device_name) {
    fprintf(file, "{\"device\": \"%s\", \"rows\": [", device_name);
    write_rows(file, true);
    fprintf(file, "], \"details\": [");
    write_rows(file, false);
    fprintf(file, "]}\n");
}

static bool is_charted(const struct result *result) {
    return result->goal > 0 && result->row.theirs.median > 0;
}

/* Draws a bar for each headline row. Its length is sennet's time divided by the peer's. */
static void write_chart(FILE *file, const char *device_name) {
    enum { LEFT = 130, PEER = 400, TOP = 44, PITCH = 24 };
    int y = TOP, bottom = TOP;
    for (size_t i = 0; i < result_count; i++)
        bottom += is_charted(&results[i]) * PITCH;
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='900' height='%d' font-family='sans-serif' font-size='13'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n"
            "<text x='%d' y='24' font-size='15'>sennet's time over the peer's, on %s (shorter is better)</text>\n",
            bottom + 8, LEFT, device_name);
    for (const struct result *result = results; result < results + result_count; result++) {
        if (!is_charted(result))
            continue;
        double ratio = ratio_of(&result->row);
        fprintf(file,
                "<text x='%d' y='%d' text-anchor='end'>%s</text>"
                "<rect x='%d' y='%d' width='%d' height='16' fill='#ddd'/>"
                "<rect x='%d' y='%d' width='%.0f' height='10' fill='#1f6feb'/>"
                "<text x='%d' y='%d'>%.2f of %s</text>\n",
                LEFT - 8, y + 13, result->row.name, LEFT, y, PEER, LEFT, y + 3, PEER * (ratio < 1.2 ? ratio : 1.2),
                LEFT + PEER + 90, y + 13, ratio, result->row.peer);
        y += PITCH;
    }
    fprintf(file, "</svg>\n");
}

static void write_file(const char *path, void (*write_text)(FILE *, const char *), const char *device_name) {
    char plain[256]; /* the device's name, without characters that JSON or SVG must escape */
    snprintf(plain, sizeof plain, "%s", device_name);
    for (char *at = plain; (at = strpbrk(at, "\"\\<>&"));)
        *at = ' ';
    FILE *file = fopen(path, "w");
    expect(file, path);
    write_text(file, plain);
    expect(fclose(file) == 0, path);
    printf("wrote %s\n", path);
}

void write_reports(const char *device_name) {
    write_file(BUILT "/bench.json", write_json, device_name);
    write_file(BUILT "/bench.svg", write_chart, device_name);
}
