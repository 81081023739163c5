/* Holds a pod's namespaces open, as Kubernetes' own pause program does. It exits on SIGTERM and leaves no zombie. */
#include <signal.h>
#include <unistd.h>

static void leave(int signal_number) { _exit(0); }

int main(void) {
    signal(SIGTERM, leave);
    signal(SIGINT, leave);
    signal(SIGCHLD, SIG_IGN);
    for (;;) pause();
}
