/* Forks children that call dlopen(), while a thread does the same. Each must end. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *open_for_ever(void *unused)
{
    while (dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD)) {
    }
    return NULL;
}

int main(void)
{
    pthread_t thread;
    int status = pthread_create(&thread, NULL, open_for_ever, NULL);
    for (int round = 0; round < 100 && status == 0; round++) {
        if (fork() == 0) {
            alarm(30);
            _exit(!dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD));
        }
        wait(&status);
    }
    _exit(status != 0);
}
