#ifndef CPOOL__SINK_H
#define CPOOL__SINK_H
#include "status.h"

/* Builds text as snprintf does: `length` counts all of it, whatever fits in the buffer. */
typedef struct cpool__sink {
    char *buffer;
    size_t size, length;
} cpool__sink;

__attribute__((format(printf, 2, 3))) static inline void cpool__sink_add(cpool__sink *sink,
                                                                         const char *format, ...) {
    bool room = sink->length < sink->size;
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(room ? sink->buffer + sink->length : NULL,
                          room ? sink->size - sink->length : 0, format, arguments);
    va_end(arguments);
    if (added > 0)
        sink->length += (size_t)added;
}

/* Adds `units` / 10^`places`, without trailing zeroes. Unlike %f it ignores the locale. */
static inline void cpool__sink_decimal(cpool__sink *sink, uint64_t units, int places) {
    uint64_t scale = 1;
    for (; places && units % 10 == 0; places--)
        units /= 10;
    for (int i = 0; i < places; i++)
        scale *= 10;
    cpool__sink_add(sink, "%llu", (unsigned long long)(units / scale));
    if (places)
        cpool__sink_add(sink, ".%0*llu", places, (unsigned long long)(units % scale));
}

#endif
