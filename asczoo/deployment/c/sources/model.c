/* The arena, and the rules that turn logits into an answer. */
#include "asczoo_model.h"

#include <math.h>

#include "asczoo_events.h"
#include "asczoo_kernels.h"
#include "asczoo_network.h"

#include "asczoo_model_tables.h"

static struct {
    asczoo_frontend frontend;
    asczoo_events events;
    uint64_t next_start;
    asczoo_network_memory network;
    float scores[ASCZOO_CLASSES];
    asczoo_window_handler *on_window;
    void *context;
    int32_t hop; /* 0 outside a stream */
} arena;

static int highest(const float *scores)
{
    int best = 0;
    for (int i = 1; i < ASCZOO_CLASSES; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

#if PROTOTYPES
/* The largest product of the centred embedding with the rows of `prototypes` from `first` up to `stop`. */
static float largest_product(const float *embedding, int32_t first, int32_t stop)
{
    float largest = first < stop ? -INFINITY : 0.0f;
    for (int32_t row = first; row < stop; row++) {
        float product = 0.0f;
        for (int32_t i = 0; i < FEATURES; i++)
            product += (embedding[i] - centre[i]) * prototypes[row * FEATURES + i];
        product *= prototype_scales[row];
        largest = product > largest ? product : largest;
    }
    return largest;
}
#endif

/* How familiar a sound is, as in asczoo's UnknownRule. Without prototypes, it is the largest logit. */
static float familiarity(const float *logits, const float *embedding)
{
#if PROTOTYPES
    const float rival = largest_product(embedding, PROTOTYPES, PROTOTYPES + RIVALS);
    float squares = 1e-12f;
    for (int32_t i = 0; i < FEATURES; i++)
        squares += (embedding[i] - centre[i]) * (embedding[i] - centre[i]);
    return (largest_product(embedding, 0, PROTOTYPES) - rival) / sqrtf(squares) +
           LOGIT_WEIGHT * logits[highest(logits)];
#else
    (void)embedding;
    return logits[highest(logits)];
#endif
}

static float sigmoid(float x)
{
    return 1.0f / (1.0f + expf(x < -80.0f ? 80.0f : -x));
}

static void score_window(void)
{
    float *scores = arena.scores, weight = 0.0f;
    asczoo_window window = {arena.next_start, scores, -1, asczoo_frontend_is_silent(&arena.frontend), false};
    if (window.silent) {
        for (int i = 0; i < ASCZOO_CLASSES; i++)
            scores[i] = ASCZOO_IS_TAGGER ? 0.0f : 1.0f / ASCZOO_CLASSES;
    } else {
        const float *embedding = asczoo_run_network(&arena.frontend, &arena.network, scores);
        const float margin = HAS_UNKNOWN_RULE ? familiarity(scores, embedding) - LEAST_FAMILIARITY : 0.0f;
        window.unknown = margin < 0.0f;
        /* For events, a classifier's scores are weighted by how likely the window is to hold one of its classes. */
        if (!window.unknown)
            weight = HAS_UNKNOWN_RULE && !ASCZOO_IS_TAGGER ? sigmoid(STEEPNESS * margin) : 1.0f;
        if (!ASCZOO_IS_TAGGER)
            asczoo_softmax_float(1, ASCZOO_CLASSES, scores, scores);
        for (int i = 0; ASCZOO_IS_TAGGER && i < ASCZOO_CLASSES; i++)
            scores[i] = sigmoid(scores[i]);
        window.label = window.unknown ? -1 : highest(scores);
    }
    arena.next_start += (uint64_t)arena.hop;
    if (arena.on_window)
        arena.on_window(&window, arena.context);
    asczoo_events_push(&arena.events, scores, weight);
}

bool asczoo_start(int32_t hop, asczoo_window_handler *on_window, asczoo_event_handler *on_event, void *context)
{
    arena.hop = 0;
    if ((on_event && hop != ASCZOO_EVENT_HOP) ||
        !asczoo_frontend_start(&arena.frontend, hop, arena.network.real + ASCZOO_WORK_OFFSET))
        return false;
    asczoo_events_start(&arena.events, on_event, context);
    arena.next_start = 0;
    arena.on_window = on_window;
    arena.context = context;
    arena.hop = hop;
    return true;
}

void asczoo_push(const int16_t *samples, size_t count)
{
    while (arena.hop && count > 0) {
        const size_t taken = asczoo_frontend_push(&arena.frontend, samples, count);
        samples += taken;
        count -= taken;
        if (asczoo_frontend_is_ready(&arena.frontend))
            score_window();
    }
}

void asczoo_finish(void)
{
    if (arena.hop)
        asczoo_events_finish(&arena.events);
    arena.hop = 0;
}
