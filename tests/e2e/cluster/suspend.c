// Sets the monotonic clock back by as many seconds as $SLEPT_FILE has bytes. The boot-time clock runs on.
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    struct stat slept;
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_MONOTONIC && stat(getenv("SLEPT_FILE"), &slept) == 0) {
        time->tv_sec -= slept.st_size;
    }
    return result;
}
