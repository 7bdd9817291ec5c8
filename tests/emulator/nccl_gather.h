/* The ranks of an emulated all-gather, which meet in shared memory. As on a GPU, a gather holds its
 * stream up until all have come, and all must give the same size. */
#ifndef DSV4_TESTS_EMULATOR_NCCL_GATHER_H
#define DSV4_TESTS_EMULATOR_NCCL_GATHER_H

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "tests/emulator/emulator.h"

namespace emu
{

class gather_group
{
    static constexpr size_t MOST_BYTES = 8 << 20;

    struct outbox {
        std::atomic<long> published;
        size_t sizes[2];
        char blocks[2][MOST_BYTES];
    };

    std::string name;
    size_t ranks, own;
    long done = 0;
    outbox *outboxes;

  public:
    gather_group(const char *id, int nranks, int rank)
        : name(std::string("/") + id), ranks(size_t(nranks)), own(size_t(rank))
    {
        const int file = shm_open(name.c_str(), O_RDWR | O_CREAT, 0600);
        void *memory = file < 0 || ftruncate(file, off_t(ranks * sizeof(outbox))) != 0
                           ? MAP_FAILED
                           : mmap(nullptr, ranks * sizeof(outbox), PROT_READ | PROT_WRITE,
                                  MAP_SHARED, file, 0);
        if (memory == MAP_FAILED)
            die("no shared memory for a gather");
        close(file);
        outboxes = static_cast<outbox *>(memory);
    }

    size_t size() const
    {
        return ranks;
    }

    /* Not counting the one that connects. */
    long rounds() const
    {
        return done - 1;
    }

    void gather(const void *mine, void *all, size_t bytes)
    {
        const size_t half = size_t(done++ % 2);
        if (bytes > MOST_BYTES)
            die("a gather of %zu bytes", bytes);
        memcpy(outboxes[own].blocks[half], mine, outboxes[own].sizes[half] = bytes);
        outboxes[own].published = done;
        for (size_t rank = 0; rank < ranks; rank++) {
            while (outboxes[rank].published < done)
                usleep(50);
            if (outboxes[rank].sizes[half] != bytes)
                die("a gather of %zu bytes meets one of %zu", bytes, outboxes[rank].sizes[half]);
            memcpy(static_cast<char *>(all) + rank * bytes, outboxes[rank].blocks[half], bytes);
        }
    }

    /* False if two ranks have the same identity. */
    bool connect(std::string identity)
    {
        constexpr size_t BYTES = 96;
        std::string all(ranks * BYTES, 0);
        identity.resize(BYTES);
        gather(identity.data(), all.data(), BYTES);
        shm_unlink(name.c_str());
        for (size_t a = 0; a < ranks; a++)
            for (size_t b = 0; b < a; b++)
                if (all.compare(a * BYTES, BYTES, all, b * BYTES, BYTES) == 0)
                    return false;
        return true;
    }
};

} // namespace emu

#endif
