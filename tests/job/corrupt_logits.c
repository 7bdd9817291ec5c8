/* Preloaded into the last rank, it stands in for a faulty link: in the Nth message that holds one
 * row of logits and goes to a given rank, one logit becomes huge.
 * CORRUPT_LOGITS="RANK N VOCABULARY". */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    static float copy[1 << 14];
    static long seen;
    char *setting = getenv("CORRUPT_LOGITS");
    if (setting) {
        const long victim = strtol(setting, &setting, 10), nth = strtol(setting, &setting, 10);
        const long extra_bytes = count - 4 * strtol(setting, NULL, 10);
        if (dest == victim && extra_bytes >= 0 && extra_bytes <= 64 && ++seen == nth) {
            buf = memcpy(copy, buf, (size_t)count);
            copy[count / 4 - 1] = 1e30f;
        }
    }
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}
