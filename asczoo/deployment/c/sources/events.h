/* From the scores of overlapping windows to events, by the rules of `asczoo detect`. */
#ifndef ASCZOO_EVENTS_H
#define ASCZOO_EVENTS_H

#include "asczoo_model.h"

/* A filter holds the scores of `count` windows, oldest first, and gives the result for row `next` next. */
typedef struct {
    int32_t count, next;
} asczoo_filter;

/* One class's event that may still grow. There is none while `active` is 0. */
typedef struct {
    uint32_t length; /* windows from its first active one to its last */
    uint32_t pause;  /* inactive windows since then */
    uint32_t active; /* how many are active */
    float mean;      /* their mean score */
} asczoo_span;

typedef struct {
    uint64_t position; /* how many windows have passed both filters */
    asczoo_event_handler *handler;
    void *context;
    asczoo_filter median, mean;
    float scores[ASCZOO_MEDIAN_WINDOWS][ASCZOO_CLASSES], medians[ASCZOO_MEAN_WINDOWS][ASCZOO_CLASSES];
    asczoo_span spans[ASCZOO_CLASSES];
} asczoo_events;

/* With no handler, the other functions do nothing. */
void asczoo_events_start(asczoo_events *events, asczoo_event_handler *handler, void *context);

/* Take the next window's scores, which are multiplied by `weight`. */
void asczoo_events_push(asczoo_events *events, const float *scores, float weight);

void asczoo_events_finish(asczoo_events *events);

#endif
