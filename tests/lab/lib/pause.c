/* Holds a pod's namespaces open. kubeadm's upgrade check runs it with -v. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void leave(int number) {
  (void)number;
  _exit(0);
}

int main(int argc, char **argv) {
  (void)argv;
  if (argc > 1) return puts("pause, built for the lab") < 0;
  signal(SIGINT, leave);
  signal(SIGTERM, leave);
  signal(SIGCHLD, SIG_IGN); /* reaps orphans, where it is the pod's pid 1 */
  for (;;) pause();
}
