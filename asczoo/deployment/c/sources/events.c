/* Each class's scores pass a median filter, a moving average, and a threshold with hysteresis. The filters are centred,
 * and mirror the scores at both ends of the stream. */
#include "asczoo_events.h"

#include <string.h>

typedef struct {
    uint8_t median_windows, mean_windows;
    float threshold;      /* a window is active from this smoothed score on */
    float end_threshold;  /* or from this one, if the window before it is active */
    uint32_t min_windows; /* an event counts once it spans this many */
    uint32_t gap_windows; /* and it ends after this many inactive ones */
} class_rule;

#include "asczoo_event_tables.h"

typedef float row[ASCZOO_CLASSES];

static const class_rule *rule_of(int label)
{
    return &rules[sizeof rules == sizeof rules[0] ? 0 : label];
}

/* Make room for one more row in a filter that holds at most `size`, and return that row. */
static float *append(asczoo_filter *filter, row *rows, int32_t size)
{
    if (filter->count == size) {
        memmove(rows[0], rows + 1, (size_t)(size - 1) * sizeof(row));
        filter->count--;
        filter->next--;
    }
    return rows[filter->count++];
}

/* The row that is `distance` after the one whose result is next. */
static int32_t neighbour(const asczoo_filter *filter, int32_t distance)
{
    const int32_t period = 2 * filter->count, place = ((filter->next + distance) % period + period) % period;
    return place < filter->count ? place : period - 1 - place;
}

/* The smallest score that more than half are not above. Counting needs no memory, and the filters are short. */
static float median(const asczoo_events *events, int label)
{
    const int32_t half = rule_of(label)->median_windows / 2;
    float result = 1.0f;
    for (int32_t i = -half; i <= half; i++) {
        const float score = events->scores[neighbour(&events->median, i)][label];
        int32_t not_above = 0;
        for (int32_t j = -half; j <= half; j++)
            not_above += events->scores[neighbour(&events->median, j)][label] <= score;
        result = not_above > half && score < result ? score : result;
    }
    return result;
}

static float mean(const asczoo_events *events, int label)
{
    const int32_t size = rule_of(label)->mean_windows;
    float sum = 0.0f;
    for (int32_t i = -size / 2; i <= size / 2; i++)
        sum += events->medians[neighbour(&events->mean, i)][label];
    return sum / (float)size;
}

/* A window stands for the hop in its middle. The first one reaches back to the start of the stream. */
static uint64_t edge(uint64_t window)
{
    return window ? (ASCZOO_WINDOW_SAMPLES - ASCZOO_EVENT_HOP) / 2 + window * ASCZOO_EVENT_HOP : 0;
}

static void report(const asczoo_events *events, int label, bool ended)
{
    const asczoo_span *span = &events->spans[label];
    const uint64_t stop = events->position - span->pause;
    asczoo_event event = {edge(stop - span->length), edge(stop), span->mean, label, ended};
    if (ended && span->pause == 0) /* the stream has ended, and its last window reaches to its end */
        event.offset = (stop - 1) * ASCZOO_EVENT_HOP + ASCZOO_WINDOW_SAMPLES;
    events->handler(&event, events->context);
}

static void end_span(asczoo_events *events, int label)
{
    asczoo_span *span = &events->spans[label];
    if (span->length >= rule_of(label)->min_windows)
        report(events, label, true);
    *span = (asczoo_span){0, 0, 0, 0.0f};
}

static void trigger(asczoo_events *events, int label, float score)
{
    const class_rule *rule = rule_of(label);
    asczoo_span *span = &events->spans[label];
    if (score >= (span->active && !span->pause ? rule->end_threshold : rule->threshold)) {
        const bool was_short = span->length < rule->min_windows;
        span->length += span->pause + 1;
        span->pause = 0;
        span->mean += (score - span->mean) / (float)++span->active;
        if (was_short && span->length >= rule->min_windows)
            report(events, label, false);
    } else if (span->active && ++span->pause >= rule->gap_windows) {
        end_span(events, label);
    }
}

/* Pass on the windows whose later neighbours have all arrived, or at the end of the stream all windows. */
static void pass_means(asczoo_events *events, bool is_last)
{
    for (; events->mean.next + (is_last ? 0 : ASCZOO_MEAN_WINDOWS / 2) < events->mean.count; events->mean.next++) {
        events->position++;
        for (int label = 0; label < ASCZOO_CLASSES; label++)
            trigger(events, label, mean(events, label));
    }
}

static void pass_medians(asczoo_events *events, bool is_last)
{
    asczoo_filter *filter = &events->median;
    for (; filter->next + (is_last ? 0 : ASCZOO_MEDIAN_WINDOWS / 2) < filter->count; filter->next++) {
        float *medians = append(&events->mean, events->medians, ASCZOO_MEAN_WINDOWS);
        for (int label = 0; label < ASCZOO_CLASSES; label++)
            medians[label] = median(events, label);
        pass_means(events, false);
    }
}

void asczoo_events_start(asczoo_events *events, asczoo_event_handler *handler, void *context)
{
    memset(events, 0, sizeof *events);
    events->handler = handler;
    events->context = context;
}

void asczoo_events_push(asczoo_events *events, const float *scores, float weight)
{
    if (events->handler) {
        float *latest = append(&events->median, events->scores, ASCZOO_MEDIAN_WINDOWS);
        for (int label = 0; label < ASCZOO_CLASSES; label++)
            latest[label] = weight * scores[label];
        pass_medians(events, false);
    }
}

void asczoo_events_finish(asczoo_events *events)
{
    pass_medians(events, true);
    pass_means(events, true);
    for (int label = 0; label < ASCZOO_CLASSES; label++)
        end_span(events, label);
}
