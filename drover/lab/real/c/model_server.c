/* A stand-in for a model server, on port 8000. It speaks HTTP/1.1 with keep-alive, with a thread for each connection.

   GET /ready              answers at once, and is not counted as a request
   GET /short              answers "done\n" at once
   GET /stream?seconds=N   sends a chunk four times a second for that long, and then "done\n"
   GET /metrics            has vLLM's gauges of running and waiting requests, and is not counted either

   Every answer names the pod in the header X-Served-By.
   START_SECONDS is how long it waits before it listens.
   ON_SIGTERM=exit, the default, exits at once as vLLM does. ON_SIGTERM=finish does what uvicorn does: it stops
   accepting, closes idle connections, finishes the running requests, closes their connections, and then exits. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PORT = 8000, LONGEST_HEAD = 8192, CHUNK_MICROSECONDS = 250000 };

static atomic_int connections, running, stopping;
static int stop_pipe[2]; /* becomes readable, for every thread, when the server is to finish */
static char host_name[256];

static void exit_now(int signal_number) { _exit(0); }

static void begin_to_finish(int signal_number) {
    stopping = 1;
    if (write(stop_pipe[1], "", 1) < 0) _exit(1);
}

/* Returns false if the server is to finish before there is anything to read. */
static int wait_for_input(int socket) {
    struct pollfd watched[] = {{socket, POLLIN}, {stop_pipe[0], POLLIN}};
    while (poll(watched, 2, -1) < 0) {}
    return !watched[1].revents;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int answer(int client, const char *status, const char *body, int keep_alive) {
    return dprintf(client, "HTTP/1.1 %s\r\nX-Served-By: %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n%s\r\n%s",
                   status, host_name, strlen(body), keep_alive ? "" : "Connection: close\r\n", body) > 0;
}

static int send_chunk(int client, const char *text, int chunked) {
    return (chunked ? dprintf(client, "%zx\r\n%s\r\n", strlen(text), text) : dprintf(client, "%s", text)) >= 0;
}

/* A connection that is not kept alive needs no chunks, because its end marks the end of the answer. */
static int stream(int client, double seconds, int keep_alive) {
    int sent = dprintf(client, "HTTP/1.1 200 OK\r\nX-Served-By: %s\r\nContent-Type: text/plain\r\n%s\r\n\r\n", host_name,
                       keep_alive ? "Transfer-Encoding: chunked" : "Connection: close") > 0;
    for (double end = now() + seconds; sent && now() < end; usleep(CHUNK_MICROSECONDS))
        sent = send_chunk(client, "token\n", keep_alive);
    return sent && send_chunk(client, "done\n", keep_alive) && send_chunk(client, "", keep_alive);
}

/* Returns whether the connection can take another request. */
static int handle(int client, const char *head) {
    char path[256] = "", version[16] = "", metrics[512];
    double seconds;
    int sent;
    sscanf(head, "%*s %255s %15s", path, version); /* a POST with no body is answered as a GET is */
    int keep_alive = !strcmp(version, "HTTP/1.1") && !strcasestr(head, "\r\nConnection: close") && !stopping;
    if (!strcmp(path, "/ready")) {
        sent = answer(client, "200 OK", "ready\n", keep_alive);
    } else if (!strcmp(path, "/metrics")) {
        snprintf(metrics, sizeof metrics,
                 "# TYPE vllm:num_requests_running gauge\n"
                 "vllm:num_requests_running{engine=\"0\",model_name=\"stand-in\"} %d.0\n"
                 "# TYPE vllm:num_requests_waiting gauge\n"
                 "vllm:num_requests_waiting{engine=\"0\",model_name=\"stand-in\"} 0.0\n", running);
        sent = answer(client, "200 OK", metrics, keep_alive);
    } else if (!strcmp(path, "/short")) {
        running++;
        sent = answer(client, "200 OK", "done\n", keep_alive);
        running--;
    } else if (sscanf(path, "/stream?seconds=%lf", &seconds) == 1) {
        running++;
        sent = stream(client, seconds, keep_alive);
        running--;
    } else {
        keep_alive = 0; /* the request may have a body, which is not read */
        sent = answer(client, "404 Not Found", "not found\n", keep_alive);
    }
    return sent && keep_alive;
}

static void *serve_connection(void *argument) {
    int client = (long)argument;
    char buffer[LONGEST_HEAD + 1] = "";
    size_t length = 0;
    for (;;) {
        char *end = strstr(buffer, "\r\n\r\n");
        if (end) {
            *end = 0;
            if (!handle(client, buffer) || stopping) break;
            length -= end + 4 - buffer;
            memmove(buffer, end + 4, length + 1);
            continue;
        }
        ssize_t received = wait_for_input(client) ? read(client, buffer + length, LONGEST_HEAD - length) : 0;
        if (received <= 0) break;
        buffer[length += received] = 0;
    }
    close(client);
    connections--;
    return NULL;
}

int main(void) {
    const char *on_sigterm = getenv("ON_SIGTERM") ?: "exit";
    if (strcmp(on_sigterm, "exit") && strcmp(on_sigterm, "finish")) {
        fprintf(stderr, "ON_SIGTERM is %s, and must be exit or finish.\n", on_sigterm);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, exit_now);
    gethostname(host_name, sizeof host_name - 1);
    for (double end = now() + atof(getenv("START_SECONDS") ?: "0"); now() < end;) usleep(20000);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (pipe(stop_pipe) || bind(listener, (void *)&address, sizeof address) || listen(listener, 2048)) {
        perror("Cannot listen");
        return 1;
    }
    if (!strcmp(on_sigterm, "finish")) signal(SIGTERM, begin_to_finish);
    printf("Listening on port %d.\n", PORT);
    fflush(stdout);

    while (wait_for_input(listener)) {
        long client = accept(listener, NULL, NULL);
        pthread_t thread;
        if (client < 0) continue;
        connections++;
        if (pthread_create(&thread, NULL, serve_connection, (void *)client) == 0) {
            pthread_detach(thread);
        } else {
            close(client);
            connections--;
        }
    }
    close(listener);
    while (connections) usleep(20000);
    return 0;
}
