#include "tools/cli/loadgen/child_daemon.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/clock.h"
#include "tools/cli/stop.h"

enum {
    POLL_MS = 10,
    ANSWER_MS = 500,
    START_S = 120, /* A first start may have to compile the kernels for its card. */
    STOP_S = 10,
    EXIT_NOT_FOUND = 127,
    LIST_BYTES = (MAX_LANES + 1) * CHILD_ENDPOINT_BYTES,
};

/* All probes stay open until the last has its port, so that no port comes twice. The first
 * `n_udp` are for UDP. */
static int find_endpoints(struct child_daemon *child, size_t n_udp, size_t n, struct error *error)
{
    if (!n) {
        return 0;
    }
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    const int probe = socket(AF_INET, (n <= n_udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC, 0);
    if (probe < 0) {
        return error_set(error, errno, "cannot open a socket: %s", strerror(errno));
    }
    const bool found = !bind(probe, (struct sockaddr *)&address, length) &&
                       !getsockname(probe, (struct sockaddr *)&address, &length);
    const int result = found ? find_endpoints(child, n_udp, n - 1, error)
                             : error_set(error, errno, "no free port: %s", strerror(errno));
    snprintf(child->endpoints[n - 1], CHILD_ENDPOINT_BYTES, "%s://127.0.0.1:%u",
             n <= n_udp ? "udp" : "tcp", ntohs(address.sin_port));
    close(probe);
    return result;
}

struct command_line {
    const char *words[2 * (2 * TEXT_LIST_CAPACITY + 3) + 2];
    size_t n_words;
    char ingest[LIST_BYTES], publish[LIST_BYTES], control[LIST_BYTES];
};

static void add_settings(struct command_line *line, const struct text_list *settings)
{
    for (size_t i = 0; i < settings->count; i++) {
        line->words[line->n_words++] = "-s";
        line->words[line->n_words++] = settings->text[i];
    }
}

static void add_endpoints(struct command_line *line, const struct child_daemon *child)
{
    for (size_t i = 0, used = 0; i < child->ingest.count; i++) {
        used += snprintf(line->ingest + used, LIST_BYTES - used, "%s%s",
                         i ? "," : "ingest.bind=", child->ingest.text[i]);
    }
    snprintf(line->publish, LIST_BYTES, "publish.bind=%s", child->publish);
    snprintf(line->control, LIST_BYTES, "control.bind=%s", child->control);
    add_settings(line, &(struct text_list){3, {line->ingest, line->publish, line->control}});
}

static void find_sibling(char path[PATH_MAX])
{
    static const char NAME[] = "/pixhistd";
    memset(path, 0, PATH_MAX);
    if (readlink("/proc/self/exe", path, PATH_MAX - sizeof(NAME)) > 0) {
        memcpy(strrchr(path, '/'), NAME, sizeof(NAME));
    }
}

int child_daemon_start(struct child_daemon *child, size_t n_lanes, const struct text_list *settings,
                       const struct text_list *overrides, struct error *error)
{
    const int result = find_endpoints(child, child->takes_udp ? n_lanes : 0, n_lanes + 2, error);
    if (result) {
        return result;
    }
    for (size_t i = 0; i < n_lanes; i++) {
        child->ingest.text[child->ingest.count++] = child->endpoints[i];
    }
    child->publish = child->endpoints[n_lanes];
    child->control = child->endpoints[n_lanes + 1];
    struct command_line line = {.words = {"pixhistd"}, .n_words = 1};
    add_settings(&line, settings);
    add_settings(&line, overrides);
    add_endpoints(&line, child);
    char sibling[PATH_MAX];
    find_sibling(sibling);

    const pid_t pid = fork();
    if (pid == 0) {
        setsid();
        dup2(fileno(child->log ? child->log : stderr), STDERR_FILENO);
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        execv(sibling, (char **)line.words);
        execvp("pixhistd", (char **)line.words);
        _exit(EXIT_NOT_FOUND);
    }
    child->pid = pid > 0 ? pid : 0;
    return pid > 0 ? 0 : error_set(error, errno, "cannot start pixhistd: %s", strerror(errno));
}

static bool is_running(struct child_daemon *child)
{
    if (child->pid && waitpid(child->pid, &child->wait_status, WNOHANG) != 0) {
        child->pid = 0;
    }
    return child->pid != 0;
}

int child_daemon_check(struct child_daemon *child, struct error *error)
{
    if (is_running(child)) {
        return 0;
    }
    const int status = child->wait_status;
    if (WIFSIGNALED(status)) {
        return error_set(error, ECHILD, "pixhistd died: %s", strsignal(WTERMSIG(status)));
    }
    if (WEXITSTATUS(status) == EXIT_NOT_FOUND) {
        return error_set(error, ECHILD, "cannot run pixhistd, from beside pixhist or from PATH");
    }
    return error_set(error, ECHILD, "pixhistd exited with status %d", WEXITSTATUS(status));
}

int child_daemon_await(struct child_daemon *child, void *zmq, json_t **status, struct error *error)
{
    const struct client_control control = {zmq, child->control, .timeout_ms = ANSWER_MS};
    const uint64_t deadline_ns = clock_now_ns() + START_S * NS_PER_S;
    int result;
    do {
        result = child_daemon_check(child, error);
        if (result) {
            return result;
        }
        result = client_status(&control, status, error);
    } while (result == -ETIMEDOUT && !stop_requested() && clock_now_ns() < deadline_ns);
    return result;
}

bool child_daemon_stop(struct child_daemon *child)
{
    if (!is_running(child)) {
        return false;
    }
    kill(child->pid, SIGTERM);
    const struct timespec pause = clock_timespec(POLL_MS * NS_PER_MS);
    const uint64_t deadline_ns = clock_now_ns() + STOP_S * NS_PER_S;
    while (is_running(child)) {
        if (clock_now_ns() > deadline_ns) {
            kill(child->pid, SIGKILL);
        }
        nanosleep(&pause, NULL);
    }
    return child->wait_status == 0;
}
