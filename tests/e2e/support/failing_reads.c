// Preloaded into the server: makes reads of one byte of a file named *.flaky.* fail with an errno.
//
// FAIL_OFFSET is the byte. Each failure removes one file from the directory FAIL_TOKENS, and reads
// succeed once it is empty. FAIL_ERRNO is the error.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int consume_token(void) {
    DIR *directory = opendir(getenv("FAIL_TOKENS"));
    int is_consumed = 0;
    for (struct dirent *entry; !is_consumed && (entry = readdir(directory));)
        is_consumed = unlinkat(dirfd(directory), entry->d_name, 0) == 0;
    closedir(directory);
    return is_consumed;
}

static int inject_error(int descriptor, off_t offset, size_t length) {
    off_t target = atol(getenv("FAIL_OFFSET"));
    char link[64], path[4096] = {0};
    if (offset < 0 || target < offset || target >= offset + (off_t)length) return 0;
    // The content hash reads whole mebibytes, and would use up the failures that are meant for tiles.
    if (offset % (1 << 20) == 0) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, ".flaky.") || !consume_token()) return 0;
    errno = atoi(getenv("FAIL_ERRNO"));
    return 1;
}

ssize_t pread64(int descriptor, void *buffer, size_t length, off_t offset) {
    ssize_t (*next)(int, void *, size_t, off_t) = dlsym(RTLD_NEXT, "pread64");
    return inject_error(descriptor, offset, length) ? -1 : next(descriptor, buffer, length, offset);
}

ssize_t read(int descriptor, void *buffer, size_t length) {
    ssize_t (*next)(int, void *, size_t) = dlsym(RTLD_NEXT, "read");
    off_t offset = lseek(descriptor, 0, SEEK_CUR);
    return inject_error(descriptor, offset, length) ? -1 : next(descriptor, buffer, length);
}
