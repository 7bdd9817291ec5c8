/* Waits that the wall clock cannot lengthen. */
#ifndef DSV4_BASE_SLEEP_H
#define DSV4_BASE_SLEEP_H

#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <time.h>

#include "base/clock.h"

static inline struct timespec dsv4_timespec_of(double seconds)
{
    double whole;
    const double fraction = modf(seconds, &whole);
    return (struct timespec){(time_t)whole, (long)(fraction * 1e9)};
}

/* For each turn of a loop that spins. */
static inline void dsv4_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* A signal cuts it short. */
static inline void dsv4_sleep(double seconds)
{
    const struct timespec pause = dsv4_timespec_of(seconds);
    nanosleep(&pause, NULL);
}

/* pthread_cond_wait for at most `seconds`. False if the time ran out. */
static inline bool dsv4_sleep_on(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds)
{
    const struct timespec until = dsv4_timespec_of(dsv4_now() + seconds);
    return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until) == 0;
}

#endif
