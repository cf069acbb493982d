/* Unix sockets that have a path. An upper path would be too long for an address, and may be on a
 * network, so the socket is made in the node's own folder, and the upper layer gets a link to it.
 */
#include "sandbox.h"

#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#define NAME_OFFSET offsetof(struct sockaddr_un, sun_path)

static bool path_in(const struct sockaddr_un *address, size_t length, char *path) {
    if (!address || length <= NAME_OFFSET || length > sizeof *address) return false;
    if (address->sun_family != AF_UNIX || !*address->sun_path) return false;
    memcpy(path, address->sun_path, length - NAME_OFFSET);
    path[length - NAME_OFFSET] = 0;
    return true;
}

long bind_socket(pid_t caller, int socket, const void *address, size_t length) {
    struct sockaddr_un real = {AF_UNIX};
    struct place place;
    char path[sizeof real];
    const char *link;
    if (!path_in(address, length, path)) return AS_ASKED;
    long error = resolve(caller, AT_FDCWD, path, false, &place);
    if (error || (place.is_direct && !place.is_diverted)) return error ? error : AS_ASKED;
    if (caller) return refuse(place.path, " is a socket of a program that expt cannot enter");
    if ((error = prepare_new(&place, &link))) return error == -EEXIST ? -EADDRINUSE : error;
    snprintf(real.sun_path, sizeof real.sun_path, "%s/sockets/%lx", rules.local,
             (long)hash(place.path));
    CALL(unlinkat, AT_FDCWD, real.sun_path);
    error = CALL(bind, socket, &real, sizeof real);
    return error ? error : CALL(symlinkat, real.sun_path, AT_FDCWD, link);
}

EXPORT int bind(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
    return finish(change(SYS_bind, socket, (long)address.__sockaddr__, length, 0, 0));
}

EXPORT int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
    struct sockaddr_un real = {AF_UNIX};
    char named[sizeof real], buffer[LONGEST];
    const char *path = named;
    if (path_in(address.__sockaddr_un__, length, named) &&
        !to_read(AT_FDCWD, &path, true, buffer) && path != named &&
        strlen(path) < sizeof real.sun_path) {
        strcpy(real.sun_path, path);
        return NEXT(connect)(socket, &real, sizeof real);
    }
    return NEXT(connect)(socket, address, length);
}
