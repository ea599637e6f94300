// Handles SIGTERM and goes on. Its threads wait meanwhile, and it fails if one of their calls is cut short,
// or if its own handler for SIGSYS gets any signal but its own.
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <unistd.h>

static int ends[2];
static volatile sig_atomic_t is_warned, own_signals;

static void note(int signal) {
    if (signal == SIGTERM) is_warned = 1;
    else own_signals++;
}

static void *in_poll(void *unused) {
    if (poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1) != 1) exit(3);
    return unused;
}

static void *in_epoll(void *unused) {
    struct epoll_event event = {EPOLLIN, {0}};
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event);
    if (epoll_wait(set, &event, 1, -1) != 1) exit(4);
    return unused;
}

static void *in_read(void *unused) {
    if (read(ends[0], &(char){0}, 1) != 0) exit(5);
    return unused;
}

static void *in_naps(void *unused) {
    while (!is_warned)
        if (usleep(200) != 0) exit(6);
    return unused;
}

int main(void) {
    void *(*bodies[])(void *) = {in_poll, in_epoll, in_read, in_naps};
    pthread_t threads[4];
    sigset_t warning;
    signal(SIGTERM, note);
    signal(SIGSYS, note);
    if (pipe(ends) != 0) return 2;
    sigemptyset(&warning);
    sigaddset(&warning, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &warning, NULL);
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, bodies[i], NULL);
    pthread_sigmask(SIG_UNBLOCK, &warning, NULL);
    usleep(100000);
    raise(SIGTERM);
    raise(SIGSYS);
    close(ends[1]);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    printf("%d of its own\n", own_signals);
}
