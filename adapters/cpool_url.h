/* Private to cpool's adapters: URLs, for drivers with no parser. Link with -luriparser. */
#include "cpool_common.h"

#if defined(CPOOL__COMPILED) && !defined(CPOOL__URL_IMPLEMENTED)
#define CPOOL__URL_IMPLEMENTED
#include <sys/un.h>
#include <uriparser/Uri.h>

/* Each part is decoded, and NULL if it is missing or empty, but for the password in "user:@". */
typedef struct cpool__url {
    char *scheme, *user, *password, *host, *path;
    int port;
    UriQueryListA *parameters;
} cpool__url;

CPOOL__SHARED void cpool__url_free(cpool__url *url) {
    free(url->scheme);
    cpool__secret_free(url->user);
    cpool__secret_free(url->password);
    free(url->host);
    free(url->path);
    uriFreeQueryListA(url->parameters);
}

/* Messages never quote the URL: once it is malformed, any piece may be the password. */
CPOOL__SHARED cpool_status cpool__url_refuse(cpool_error *error, const char *why) {
    cpool_fail(error, CPOOL_INVALID, "url %s", why);
    return CPOOL_INVALID;
}

CPOOL__SHARED bool cpool__url_decode(char **part, const char *first, const char *end) {
    if (first == end)
        return true;
    if (!cpool__string_append(part, first, (size_t)(end - first)))
        return false;
    uriUnescapeInPlaceA(*part);
    return true;
}

/* -1 unless the text is digits that make at most `most`. */
CPOOL__SHARED long cpool__url_number(const char *text, size_t length, long most) {
    char *end;
    long number = strtol(text, &end, 10);
    return isdigit((unsigned char)*text) && end == text + length && number <= most ? number : -1;
}

CPOOL__SHARED cpool_status cpool__url_take_apart(const char *text, const UriUriA *uri,
                                                 cpool__url *url, cpool_error *error) {
    if (!uri->scheme.first || strncmp(uri->scheme.afterLast, "://", 3) != 0)
        return cpool__url_refuse(error, "does not start with a scheme and \"://\"");
    const char *path = uri->scheme.afterLast + 3;
    path += strcspn(path, "/?#");
    if (strpbrk(path, "@#"))
        return cpool__url_refuse(error, "has a stray \"@\" or \"#\": in a password or name, "
                                        "percent-encode @ (%40), / (%2F), ? (%3F) and # (%23)");
    if (strstr(text, "%00"))
        return cpool__url_refuse(error, "contains %00");
    size_t digits = (size_t)(uri->portText.afterLast - uri->portText.first);
    if (digits && (url->port = (int)cpool__url_number(uri->portText.first, digits, 65535)) < 1)
        return cpool__url_refuse(error, "has a port that is not from 1 to 65535");

    const char *login = uri->userInfo.first, *login_end = uri->userInfo.afterLast;
    const char *colon = login ? memchr(login, ':', (size_t)(login_end - login)) : NULL;
    const char *path_end = path + strcspn(path, "?");
    while (path_end > path && path_end[-1] == '/')
        path_end--;
    if (!cpool__url_decode(&url->scheme, uri->scheme.first, uri->scheme.afterLast) ||
        !cpool__url_decode(&url->user, login, colon ? colon : login_end) ||
        !cpool__url_decode(&url->password, colon ? colon + 1 : login_end, login_end) ||
        !cpool__url_decode(&url->host, uri->hostText.first, uri->hostText.afterLast) ||
        !cpool__url_decode(&url->path, path, path_end) ||
        (uri->query.first &&
         uriDissectQueryMallocExA(&url->parameters, NULL, uri->query.first, uri->query.afterLast,
                                  URI_FALSE, URI_BR_DONT_TOUCH)))
        return cpool__adapter_no_memory(error);
    if (colon && url->user && !cpool__string_add(&url->password, ""))
        return cpool__adapter_no_memory(error);
    for (char *letter = url->scheme; letter && *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return CPOOL_OK;
}

/* Whether `word` is in a list such as "one, two". */
CPOOL__SHARED bool cpool__url_is_listed(const char *word, const char *list) {
    for (size_t length; word && *list; list += length + strspn(list + length, ", ")) {
        length = strcspn(list, ",");
        if (length == strlen(word) && !strncmp(list, word, length))
            return true;
    }
    return false;
}

/* Fills a zeroed `url`, which the caller frees even on failure. A parameter that is not listed is
 * refused: ignoring one could mean ignoring a demand for TLS. */
CPOOL__SHARED cpool_status cpool__url_parse(const char *given, const char *schemes,
                                            const char *parameters, cpool__url *url,
                                            cpool_error *error) {
    char *text = cpool__string_trimmed(given);
    if (!text)
        return cpool__adapter_no_memory(error);
    UriUriA uri;
    const char *stop = text;
    cpool_status status = CPOOL_INVALID;
    if (uriParseSingleUriA(&uri, text, &stop)) {
        cpool_fail(error, status,
                   "url is malformed at character %td: a port must be a number, an IPv6 address "
                   "goes in brackets, and punctuation in a password must be percent-encoded",
                   stop >= text && stop <= text + strlen(text) ? stop - text + 1 : 1);
    } else {
        status = cpool__url_take_apart(text, &uri, url, error);
        uriFreeUriMembersA(&uri);
    }
    cpool__secret_free(text);
    if (status)
        return status;
    if (!cpool__url_is_listed(url->scheme, schemes))
        return cpool_fail(error, CPOOL_INVALID, "url has a scheme other than %s", schemes);
    for (const UriQueryListA *each = url->parameters; each; each = each->next)
        if (!cpool__url_is_listed(each->key, parameters) || !each->value || !*each->value)
            return cpool_fail(error, CPOOL_INVALID,
                              "url has an unknown or empty parameter; the known ones are %s",
                              parameters);
    return CPOOL_OK;
}

/* The parameter's last value, or NULL. */
CPOOL__SHARED const char *cpool__url_parameter(const cpool__url *url, const char *name) {
    const char *value = NULL;
    for (const UriQueryListA *each = url->parameters; each; each = each->next)
        if (!strcmp(each->key, name))
            value = each->value;
    return value;
}

CPOOL__SHARED cpool_status cpool__url_check_socket(const char *path, cpool_error *error) {
    if (path && strlen(path) < sizeof((struct sockaddr_un){0}.sun_path))
        return CPOOL_OK;
    return cpool__url_refuse(error, "needs a socket path of 1 to 107 bytes");
}

#endif
