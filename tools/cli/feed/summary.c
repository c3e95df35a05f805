#include "tools/cli/feed/summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "support/log.h"

const char *const SUMMARY_EDGE_NAMES[] = {"tdc1-rising", "tdc1-falling", "tdc2-rising",
                                          "tdc2-falling", NULL};

static void print_count(uint64_t count, const char *what)
{
    if (count) {
        printf("  %" PRIu64 " %s\n", count, what);
    }
}

static void print_totals(const struct summary *summary)
{
    const struct pipeline_tally *tally = &summary->tally;
    const bool is_tof = summary->binning.measure == MEASURE_TOF;
    printf("read %" PRIu64 " hits", tally->stream.n_hits);
    if (is_tof) {
        printf(" and %" PRIu64 " %s edges", tally->binning.n_edges,
               SUMMARY_EDGE_NAMES[summary->tpx3.edge]);
    }
    printf(" in %" PRIu64 " frames, %.3f s\n", summary->n_frames, summary->span_ns / 1e9);
    print_count(tally->binning.n_before_edge, "hits came before any edge, and are invalid");
    print_count(tally->binning.n_out_of_range, "hits lie past the last bin");
    print_count(tally->timeline.n_stray_hits,
                is_tof ? "hits were out of order by more than --hold-ms, and are invalid"
                       : "hits were out of order by more than --hold-ms, and are in another frame");
    print_count(tally->timeline.n_stray_edges,
                "edges were out of order by more than --hold-ms, and are left out");
    print_count(tally->timeline.n_restarts, "time(s) the detector's clock started anew");
    fflush(stdout);
}

static void advise_on_edges(const struct summary *summary)
{
    const struct tpx3_tally *stream = &summary->tally.stream;
    const char *chosen = SUMMARY_EDGE_NAMES[summary->tpx3.edge];
    for (int edge = 0; edge < TPX3_N_EDGES; edge++) {
        if (stream->n_edges[edge]) {
            log_warning("%s has no %s edge; try --edge %s", summary->source, chosen,
                        SUMMARY_EDGE_NAMES[edge]);
            return;
        }
    }
    log_warning("%s has no TDC edge, so no time of flight; try --measure tot", summary->source);
}

static void advise_on_range(const struct summary *summary)
{
    const struct binning_settings *binning = &summary->binning;
    const double period_ns =
        (double)summary->tally.binning.longest_period * TPX3_TICK_NS / TPX3_FINE_PER_TICK;
    const double range_ns = binning->n_bins * binning->bin_ns;
    if (period_ns > range_ns) {
        log_warning("the bins span %g ms, and edges are up to %g ms apart; --bin-ns %.0f would "
                    "span that",
                    range_ns / 1e6, period_ns / 1e6,
                    ceil(period_ns / binning->n_bins / TPX3_TICK_NS) * TPX3_TICK_NS);
    }
}

static bool report_losses(const struct summary *summary)
{
    const struct tpx3_tally *stream = &summary->tally.stream;
    if (stream->n_damaged_places) {
        log_error("%s is damaged at byte %" PRIu64 "; %" PRIu64 " bytes in %" PRIu64
                  " place(s) were left out",
                  summary->source, stream->first_damaged_byte, stream->n_damaged_bytes,
                  stream->n_damaged_places);
    }
    if (stream->is_cut) {
        log_error("%s is cut short: it ends at byte %" PRIu64 ", within a chunk", summary->source,
                  stream->n_bytes);
    }
    if (stream->n_foreign_hits) {
        log_error("%" PRIu64 " hits have no pixel, since their chips are %s",
                  stream->n_foreign_hits,
                  summary->tpx3.n_chips == 1 ? "not chip 0; for a quad, give --chips 4"
                                             : "not among a quad's 0 to 3");
    }
    if (stream->n_counting_words) {
        log_error("%" PRIu64 " words of the counting mode, which has no times, were left out",
                  stream->n_counting_words);
    }
    return !stream->n_damaged_places && !stream->is_cut && !stream->n_foreign_hits &&
           !stream->n_counting_words;
}

bool summary_of_stream(const struct summary *summary)
{
    const struct tpx3_tally *stream = &summary->tally.stream;
    if (!stream->n_bytes) {
        log_error("%s gave no data", summary->source);
        return false;
    }
    if (!stream->n_chunks) {
        log_error("%s is not raw Timepix3 data: its %" PRIu64 " bytes hold no TPX3 chunk",
                  summary->source, stream->n_bytes);
        return false;
    }
    print_totals(summary);
    if (summary->binning.measure == MEASURE_TOF && stream->n_hits) {
        if (!stream->n_edges[summary->tpx3.edge]) {
            advise_on_edges(summary);
        } else if (summary->tally.binning.n_out_of_range) {
            advise_on_range(summary);
        }
    }
    return report_losses(summary);
}

bool summary_of_daemon(const struct summary *summary, const struct counters *rise)
{
    const uint64_t *value = rise->value;
    printf("the daemon binned %" PRIu64 " events of %" PRIu64 " hits\n", value[EVENTS_BINNED],
           summary->tally.stream.n_hits);
    for (int i = EVENTS_BINNED + 1; i <= EVENTS_OUT_OF_RANGE; i++) {
        print_count(value[i], COUNTERS[i].name);
    }
    fflush(stdout);
    const uint64_t n_lost = value[EVENTS_LATE] + value[EVENTS_DROPPED] + value[EVENTS_DUPLICATE];
    if (n_lost) {
        log_error("the daemon lost %" PRIu64 " hits; its log says why", n_lost);
    }
    return !n_lost;
}
