/* Preloaded into a shard, it spoils the attaching of a segment that another process made. With
 * FAULTY_ATTACH=kill it prints the id and kills that process. Otherwise it attaches a new segment
 * of the same size, as a rank in another container might. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

void *shmat(int id, const void *address, int flags) // NOLINT(readability-inconsistent-*)
{
    struct shmid_ds facts;
    const char *fault = getenv("FAULTY_ATTACH");
    if (fault && shmctl(id, IPC_STAT, &facts) == 0 && facts.shm_cpid != getpid()) {
        if (strcmp(fault, "kill") == 0) {
            fprintf(stderr, "attaching segment %d\n", id);
            kill(facts.shm_cpid, SIGKILL);
        } else {
            id = shmget(IPC_PRIVATE, facts.shm_segsz, 0600);
            void *other = shmat(id, address, flags);
            shmctl(id, IPC_RMID, NULL);
            return other;
        }
    }
    return (void *)syscall(SYS_shmat, id, address, flags); // NOLINT(performance-no-int-to-ptr)
}
