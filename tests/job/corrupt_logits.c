/* Preloaded into the last rank, it stands in for a faulty link: in the Nth message that holds
 * logits and goes to a given rank, the first row's last logit becomes huge.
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
        const long row_bytes = 4 * strtol(setting, NULL, 10), header_bytes = count % row_bytes;
        if (dest == victim && count >= row_bytes && ++seen == nth) {
            buf = memcpy(copy, buf, (size_t)count);
            copy[(header_bytes + row_bytes) / 4 - 1] = 1e30f;
        }
    }
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}
