#include "launcher/chat/own_server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "io/http/address.h"
#include "io/http/keys.h"
#include "launcher/programs.h"

static dsv4_status make_key(dsv4_own_server *server, dsv4_error *err)
{
    unsigned char bytes[sizeof server->key / 2];
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
        return DSV4_FAIL(err, "cannot make a key: %s", strerror(errno));
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(server->key + 2 * i, 3, "%02x", bytes[i]);
    return DSV4_OK;
}

/* It gets a session of its own, so that Ctrl-C cancels only a reply. */
static dsv4_status spawn(const dsv4_words *command, dsv4_own_server *server, dsv4_error *err)
{
    int log[2];
    if (command->failed)
        return DSV4_NO_MEMORY(err);
    const pid_t process = pipe2(log, O_CLOEXEC) == 0 ? fork() : -1;
    if (process < 0)
        return DSV4_FAIL(err, "cannot start a server: %s", strerror(errno));
    if (process == 0) {
        setsid();
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        setenv(DSV4_KEY_VARIABLE, server->key, 1);
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(log[1], STDERR_FILENO);
        dsv4_become(command->at);
    }
    close(log[1]);
    server->process = process;
    server->log = fdopen(log[0], "r");
    return server->log ? DSV4_OK : DSV4_NO_MEMORY(err);
}

static dsv4_status await_url(dsv4_own_server *server, dsv4_error *err)
{
    static const char READY[] = "dsv4: " DSV4_LISTENING;
    for (char line[2048]; fgets(line, sizeof line, server->log);) {
        if (dsv4_starts_with(line, READY)) {
            sscanf(line + strlen(READY), "%399s", server->url);
            fcntl(fileno(server->log), F_SETFL, O_NONBLOCK);
            return DSV4_OK;
        }
        fputs(line, stderr);
    }
    err->message[0] = '\0';
    return dsv4_own_server_stop(server) == DSV4_BAD_INPUT ? DSV4_BAD_INPUT : DSV4_FAILED;
}

dsv4_status dsv4_own_server_start(const dsv4_words *flags, dsv4_own_server *out, dsv4_error *err)
{
    /* Its key is new each time, and saved states are to outlive that. */
    static const char *const FOR_ONE_USER[] = {"run", "serve", "--port=0", "--parallel=1",
                                               "--share-cache"};
    dsv4_path self;
    DSV4_TRY(dsv4_find_self(&self, err));
    DSV4_TRY(make_key(out, err));
    dsv4_words command = {0};
    dsv4_words_add(&command, self.text);
    for (size_t i = 0; i < DSV4_COUNT(FOR_ONE_USER); i++)
        dsv4_words_add(&command, FOR_ONE_USER[i]);
    dsv4_words_extend(&command, flags);
    const dsv4_status status = spawn(&command, out, err);
    dsv4_words_free(&command);
    return status == DSV4_OK ? await_url(out, err) : status;
}

void dsv4_own_server_relay(dsv4_own_server *server)
{
    for (char line[2048]; server->log && fgets(line, sizeof line, server->log);)
        if (dsv4_starts_with(line, "dsv4: error: ") || dsv4_starts_with(line, "dsv4: warning: "))
            fputs(line, stderr);
    if (server->log)
        clearerr(server->log);
}

int dsv4_own_server_stop(dsv4_own_server *server)
{
    if (server->process == 0)
        return 0;
    kill(server->process, SIGUSR1);
    if (server->log) {
        fcntl(fileno(server->log), F_SETFL, 0);
        dsv4_own_server_relay(server);
        fclose(server->log);
    }
    int status = 0;
    while (waitpid(server->process, &status, 0) < 0 && errno == EINTR)
        continue;
    *server = (dsv4_own_server){0};
    return dsv4_shell_status(status);
}
