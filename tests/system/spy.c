/* spy.c - a library for LD_PRELOAD, which shows tests what a program does between its outputs. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

int setenv(const char *name, const char *value, int replace)
{
    fprintf(stderr, "spy: %s set %s threads\n", name, __libc_single_threaded ? "before" : "among");
    return __extension__ REAL(setenv)(name, value, replace);
}

/* Copies the file that SPY_FILE names, if it exists, as a kill at this moment would leave it. */
static void copy_file(void)
{
    static unsigned n_copies;
    const char *path = getenv("SPY_FILE");
    const int from = path ? open(path, O_RDONLY) : -1;
    if (from >= 0) {
        char name[PATH_MAX];
        snprintf(name, sizeof(name), "%s.%04u", path, n_copies++);
        const int to = creat(name, 0600);
        sendfile(to, from, NULL, INT_MAX);
        close(to);
        close(from);
    }
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    copy_file();
    return __extension__ REAL(pwrite)(fd, buf, n, offset);
}

int ftruncate(int fd, off_t length)
{
    copy_file();
    return __extension__ REAL(ftruncate)(fd, length);
}
