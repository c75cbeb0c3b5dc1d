/* Preloaded, this changes what the C library says of the system.

   STUB_SYSTEM, STUB_MACHINE, STUB_KERNEL   uname's fields
   STUB_LIBC                                such as "glibc 2.17"; anything else makes it unknown
   STUB_HWCAP2, STUB_MODE, STUB_SILICON     AT_HWCAP2, AT_PLATFORM and AT_BASE_PLATFORM
   STUB_FORBID, STUB_FENCE                  parts of the paths that permissions or a cgroup deny */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/utsname.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int uname(struct utsname *names) {
    int status = REAL(uname)(names);
    if (getenv("STUB_SYSTEM")) strcpy(names->sysname, getenv("STUB_SYSTEM"));
    if (getenv("STUB_MACHINE")) strcpy(names->machine, getenv("STUB_MACHINE"));
    if (getenv("STUB_KERNEL")) strcpy(names->release, getenv("STUB_KERNEL"));
    return status;
}

size_t confstr(int key, char *text, size_t size) {
    const char *libc = getenv("STUB_LIBC");
    if (key != _CS_GNU_LIBC_VERSION || !libc) return REAL(confstr)(key, text, size);
    if (strncmp(libc, "glibc", 5)) return errno = EINVAL, 0;
    return snprintf(text, size, "%s", libc) + 1;
}

unsigned long getauxval(unsigned long key) {
    if (!getenv("STUB_HWCAP2")) return REAL(getauxval)(key);
    if (key == AT_HWCAP2) return strtoul(getenv("STUB_HWCAP2"), NULL, 16);
    if (key == AT_PLATFORM) return (unsigned long)getenv("STUB_MODE");
    if (key == AT_BASE_PLATFORM) return (unsigned long)getenv("STUB_SILICON");
    return REAL(getauxval)(key);
}

int access(const char *path, int mode) {
    if (getenv("STUB_FORBID") && strstr(path, getenv("STUB_FORBID"))) return errno = EACCES, -1;
    if (getenv("STUB_FENCE") && strstr(path, getenv("STUB_FENCE"))) return errno = EPERM, -1;
    return REAL(access)(path, mode);
}
