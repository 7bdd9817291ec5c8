/* NCCL for communicators of two, over a Unix socket, with the rules of the real one:
 *
 *   - two ranks on one GPU are refused, unless their NCCL_HOSTID differs;
 *   - each channel takes device memory, and there are 32 unless the config allows fewer;
 *   - a call that returns ncclInProgress has not reached its stream, and no other, on any
 *     communicator, may follow until ncclCommGetAsyncError says that it is complete;
 *   - sends and receives match in order, with equal sizes, and block their streams until they do;
 *   - buffers are device memory, and nothing leaves a GPU after a fault;
 *   - an abort waits for the peer's, as it can within a node, and sets its caller's device.
 *
 * A receive asks the sender's helper thread for its data, and only then does the sender's stream
 * run. Capture is refused. Blocking communicators are for all-gathers, in nccl_gather.h. */
#include <nccl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <memory>
#include <thread>

#include "tests/emulator/nccl_gather.h"

namespace
{

constexpr int MOST_CHANNELS = 32;
constexpr size_t CHANNEL_BYTES = 30 << 20;

int calls_in_progress;

struct message {
    cudaStream_t stream;
    std::string data;
    size_t bytes, arrived = 0;
    bool asked_for = false;
};

/* DSV4_EMU_NCCL_FAULT is "connect" or "nvls", or "damage", "stall" or "error" from the message that
 * DSV4_EMU_NCCL_MESSAGE numbers on. */
bool is_faulty(const char *how, long number = 0)
{
    return emu::setting("NCCL_FAULT") == how && number >= emu::number("NCCL_MESSAGE", 0);
}

std::string variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

} // namespace

struct ncclComm {
    int rank, socket = -1;
    std::atomic<ncclResult_t> state{ncclInProgress};
    std::shared_ptr<std::atomic<bool>> aborted = std::make_shared<std::atomic<bool>>(false);
    std::thread helper;
    std::function<void()> unfinished_call;
    void *channels = nullptr;
    long messages = 0;
    std::shared_ptr<emu::gather_group> group;
    std::deque<std::shared_ptr<message>> sends; /* under emu::lock */

    /* False once aborted. */
    bool await(int descriptor, short event) const
    {
        pollfd wanted = {descriptor, event, 0};
        while (!*aborted && poll(&wanted, 1, 5) <= 0)
            continue;
        return !*aborted;
    }

    bool move(void *data, size_t bytes, bool sending) const
    {
        for (auto *at = static_cast<char *>(data); bytes > 0;) {
            if (!await(socket, sending ? POLLOUT : POLLIN))
                return false;
            const ssize_t moved = sending ? send(socket, at, bytes, MSG_NOSIGNAL | MSG_DONTWAIT)
                                          : recv(socket, at, bytes, 0);
            if (moved <= 0)
                return false;
            at += moved;
            bytes -= size_t(moved);
        }
        return true;
    }

    ncclResult_t connect_to(const ncclUniqueId &id, const std::string &identity)
    {
        sockaddr_un address = {AF_UNIX, {}};
        memcpy(address.sun_path + 1, id.internal, 64);
        const auto *name = reinterpret_cast<const sockaddr *>(&address);
        const int mine = ::socket(AF_UNIX, SOCK_STREAM, 0);
        if (rank == 0) {
            if (bind(mine, name, sizeof address) == 0 && listen(mine, 1) == 0 &&
                await(mine, POLLIN))
                socket = accept(mine, nullptr, nullptr);
            close(mine);
        } else {
            for (socket = mine; !*aborted && connect(socket, name, sizeof address) != 0;)
                usleep(1000);
        }
        char ours[96] = {}, theirs[96];
        identity.copy(ours, sizeof ours - 1);
        if (socket < 0 || !move(ours, sizeof ours, true) || !move(theirs, sizeof theirs, false))
            return ncclSystemError;
        return strcmp(ours, theirs) == 0 ? ncclInvalidUsage : ncclSuccess;
    }

    /* Null if the peer's receive came first, which it may. */
    std::shared_ptr<message> release_next_send(size_t bytes)
    {
        const emu::lock held;
        if (sends.empty())
            return nullptr;
        auto next = sends.front();
        sends.pop_front();
        if (next->bytes != bytes)
            emu::die("a send of %zu bytes meets a receive of %zu", next->bytes, bytes);
        next->asked_for = true;
        emu::advance(next->stream);
        if (next->data.size() != bytes)
            emu::die("a send is held up by another peer");
        return next;
    }

    void serve_sends()
    {
        size_t bytes;
        for (long number = 0; move(&bytes, sizeof bytes, false) && !is_faulty("stall", number);
             number++) {
            std::shared_ptr<message> next;
            while (!*aborted && !(next = release_next_send(bytes)))
                usleep(100);
            if (emu::has_faulted())
                return;
            if (next && is_faulty("damage", number))
                next->data[bytes / 2] ^= 1;
            if (!next || !move(next->data.data(), bytes, true))
                return;
        }
    }

    bool try_receive(message &m, void *to)
    {
        if (!m.asked_for && !move(&m.bytes, sizeof m.bytes, true))
            state = ncclRemoteError;
        m.asked_for = true;
        const ssize_t got =
            recv(socket, static_cast<char *>(to) + m.arrived, m.bytes - m.arrived, MSG_DONTWAIT);
        if (got == 0)
            state = ncclRemoteError;
        m.arrived += got > 0 ? size_t(got) : 0;
        return m.arrived == m.bytes;
    }

    /* The first transfer, and every third, is still in progress when it returns. */
    ncclResult_t start(const void *buffer, size_t count, ncclDataType_t type, int peer,
                       cudaStream_t stream, const std::function<void()> &call)
    {
        if (state == ncclInProgress || calls_in_progress > 0)
            emu::die("an NCCL call while another is in progress");
        if (type != ncclUint8 || peer != 1 - rank || emu::is_capturing(stream) ||
            emu::kind_of(buffer, count) != emu::memory_kind::device)
            emu::die("an NCCL call with the wrong type, peer, stream or memory");
        if (is_faulty("error", messages))
            state = ncclRemoteError;
        if (state != ncclSuccess)
            return state;
        if (messages++ % 3 > 0) {
            call();
            return ncclSuccess;
        }
        unfinished_call = call;
        calls_in_progress++;
        return state = ncclInProgress;
    }
};

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclInvalidUsage  ? "invalid usage"
           : result == ncclRemoteError ? "remote error"
                                       : "system error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    static int made;
    *uniqueId = {};
    snprintf(uniqueId->internal, 64, "dsv4-emulated-nccl-%d-%d", getpid(), made++);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    if (nranks != 2 && config->blocking == 0)
        emu::die("non-blocking communicators are emulated only for two ranks");
    ncclComm *c = *comm = new ncclComm{rank};
    const int channels =
        config->maxCTAs > 0 ? std::min(config->maxCTAs, MOST_CHANNELS) : MOST_CHANNELS;
    const bool fails = cudaMalloc(&c->channels, size_t(channels) * CHANNEL_BYTES) != cudaSuccess ||
                       is_faulty("connect") ||
                       (is_faulty("nvls") && variable("NCCL_NVLS_ENABLE") != "0");
    const std::string identity = emu::device_identity() + variable("NCCL_HOSTID");
    if (config->blocking) {
        if (fails)
            return ncclSystemError;
        c->group = std::make_shared<emu::gather_group>(commId.internal, nranks, rank);
        return c->group->connect(identity) ? ncclSuccess : ncclInvalidUsage;
    }
    c->helper = std::thread([c, commId, fails, identity] {
        c->state = fails ? ncclSystemError : c->connect_to(commId, identity);
        if (c->rank == 0 && c->socket >= 0)
            c->serve_sends();
    });
    return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    *asyncError = comm->state;
    if (comm->unfinished_call) {
        comm->unfinished_call();
        comm->unfinished_call = nullptr;
        calls_in_progress--;
        comm->state = ncclSuccess;
    }
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return comm->start(sendbuff, count, datatype, peer, stream, [=] {
        const emu::lock held;
        const auto m =
            comm->sends.emplace_back(std::make_shared<message>(message{stream, {}, count}));
        emu::enqueue(stream, [=, aborted = comm->aborted] {
            if (m->asked_for)
                m->data.assign(static_cast<const char *>(sendbuff), count);
            return m->asked_for || *aborted;
        });
    });
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return comm->start(recvbuff, count, datatype, peer, stream, [=] {
        emu::enqueue(stream,
                     [=, m = message{stream, {}, count}, aborted = comm->aborted]() mutable {
                         return *aborted || comm->try_receive(m, recvbuff);
                     });
    });
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    if (!comm->group || datatype != ncclUint8 || calls_in_progress > 0 ||
        emu::kind_of(sendbuff, sendcount) != emu::memory_kind::device ||
        emu::kind_of(recvbuff, sendcount * comm->group->size()) != emu::memory_kind::device)
        emu::die(
            "an all-gather with the wrong communicator, type or memory, or during another call");
    emu::enqueue(stream, [=, group = comm->group] {
        const long number = group->rounds();
        while (is_faulty("stall", number))
            usleep(1000);
        group->gather(sendbuff, recvbuff, sendcount);
        if (is_faulty("damage", number))
            static_cast<char *>(recvbuff)[sendcount / 2] ^= 1;
        return true;
    });
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    *comm->aborted = true;
    if (comm->helper.joinable())
        comm->helper.join();
    if (comm->socket >= 0) {
        shutdown(comm->socket, SHUT_WR);
        for (char rest[4096]; recv(comm->socket, rest, sizeof rest, 0) > 0;)
            continue;
        close(comm->socket);
    }
    emu::open_context();
    emu::abandon(comm->channels);
    delete comm;
    return ncclSuccess;
}
