/* Preloaded into a process, appends the path of everything that it syncs to the file named by SYNC_LOG.
   While the file named by SYNC_SLOWLY exists, each sync takes a second. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_and_log(long call, int file) {
    if (access(getenv("SYNC_SLOWLY"), F_OK) == 0)
        sleep(1);
    if (syscall(call, file) != 0)
        return -1;
    char link[64], path[PATH_MAX + 1];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, PATH_MAX);
    int log = open(getenv("SYNC_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0644);
    if (length < 0 || log < 0)
        abort();
    path[length++] = '\n';
    if (write(log, path, length) != length)
        abort();
    return close(log);
}

int fsync(int file) { return sync_and_log(SYS_fsync, file); }
int fdatasync(int file) { return sync_and_log(SYS_fdatasync, file); }
