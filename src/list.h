#ifndef CPOOL__LIST_H
#define CPOOL__LIST_H
#include "api.h"
/* A doubly linked list through links inside its items. All zeroes is the empty list. */

struct cpool__list {
    struct cpool__link *first, *last;
};

static inline void *cpool__link_owner(struct cpool__link *link, size_t offset) {
    return link ? (char *)link - offset : NULL;
}

/* The item whose `member` is `at`; NULL for NULL. */
#define CPOOL__ITEM(at, type, member) ((type *)cpool__link_owner(at, offsetof(type, member)))

/* The body may unlink or free the current item. */
#define CPOOL__EACH(item, list, type, member)                                                      \
    for (__typeof__(type) *item = CPOOL__ITEM((list)->first, type, member), *item##_after = NULL;  \
         (item) && (item##_after = CPOOL__ITEM((item)->member.next, type, member), true);          \
         (item) = item##_after)

/* Inserts before `next`, or at the end if that is NULL. */
static void cpool__list_insert(struct cpool__list *list, struct cpool__link *link,
                               struct cpool__link *next) {
    link->next = next;
    link->previous = next ? next->previous : list->last;
    *(next ? &next->previous : &list->last) = link;
    *(link->previous ? &link->previous->next : &list->first) = link;
}

static void cpool__list_remove(struct cpool__list *list, struct cpool__link *link) {
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    *(link->previous ? &link->previous->next : &list->first) = link->next;
}

static struct cpool__link *cpool__list_pop(struct cpool__list *list) {
    struct cpool__link *link = list->first;
    if (link) {
        list->first = link->next;
        *(link->next ? &link->next->previous : &list->last) = NULL;
    }
    return link;
}

#endif
