// Makes every open and pread of a picture, zip or pack slow, as on a network file system. It is for Linux.
//
// Preload it, and then set and read these variables with ctypes. `slow_disk.py` does both.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

_Atomic long delay_us, reads_to_fail;
_Atomic long opens, reads, in_flight, most_in_flight;

static int is_data(const char* path) { return !fnmatch("*.@(jpg|jpeg|png|zip|pack)", path, FNM_EXTMATCH | FNM_CASEFOLD); }

static void make_request(_Atomic long* count) {
    const long now = ++in_flight;
    if (now > most_in_flight) most_in_flight = now;
    ++*count;
    if (delay_us) usleep(delay_us);
    --in_flight;
}

int open(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int mode = va_arg(rest, int);
    va_end(rest);
    if (is_data(path)) make_request(&opens);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

ssize_t pread(int descriptor, void* out, size_t count, off_t offset) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && is_data(path)) {
        make_request(&reads);
        if (reads_to_fail > 0) return --reads_to_fail, errno = EIO, -1;
    }
    return syscall(SYS_pread64, descriptor, out, count, offset);
}

int open64(const char*, int, ...) __attribute__((alias("open")));
ssize_t pread64(int, void*, size_t, off64_t) __attribute__((alias("pread")));
