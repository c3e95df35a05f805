/* spy.c - a library for LD_PRELOAD, which shows tests what a program does between its outputs. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/single_threaded.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

int setenv(const char *name, const char *value, int replace)
{
    fprintf(stderr, "spy: %s set %s threads\n", name, __libc_single_threaded ? "before" : "among");
    return __extension__ REAL(setenv)(name, value, replace);
}
