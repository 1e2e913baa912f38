/* Preloaded, this makes a process see 64 cores, so that libraries size their pools and arenas for them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

enum { CORES = 64 };

int get_nprocs(void) { return CORES; }

int get_nprocs_conf(void) { return CORES; }

long sysconf(int name) {
    if (name == _SC_NPROCESSORS_ONLN || name == _SC_NPROCESSORS_CONF) return CORES;
    long (*real)(int) = dlsym(RTLD_NEXT, "sysconf");
    return real(name);
}

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    CPU_ZERO_S(size, set);
    for (int core = 0; core < CORES; core++) CPU_SET_S(core, size, set);
    return 0;
}
