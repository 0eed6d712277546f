// nss_wrapper reads its hosts file with no lock, so two lookups at once can corrupt the heap.
// Preloaded before it, this makes them take turns.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <pthread.h>

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    __typeof__(getaddrinfo) *look_up = dlsym(RTLD_NEXT, "getaddrinfo");
    pthread_mutex_lock(&turn);
    int status = look_up(host, service, hints, found);
    pthread_mutex_unlock(&turn);
    return status;
}
