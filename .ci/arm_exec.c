// Start AArch64 programs under qemu, in place of the kernel's binfmt_misc, which only root can set up.
// `.ci/arm` builds this for both processors, and preloads it into every process.
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_for_arm(const char *path) {
  Elf64_Ehdr header = {0};
  int file = access(path, X_OK) ? -1 : open(path, O_RDONLY);
  if (file < 0) return 0;
  ssize_t size = read(file, &header, sizeof header);
  close(file);
  return size == sizeof header && !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == EM_AARCH64;
}

static size_t count(char *const list[]) {
  size_t length = 0;
  while (list[length]) length++;
  return length;
}

// This may run between `vfork` and `exec`, so it allocates only on the stack.
int execve(const char *path, char *const arguments[], char *const environment[]) {
  if (!is_for_arm(path)) return syscall(SYS_execve, path, arguments, environment);
  const char *line[count(arguments) + count(environment) * 2 + 4], **word = line;
  const char *kept[count(environment) + 1], **variable = kept;
  *word++ = QEMU;
  *word++ = "-0";
  *word++ = arguments[0];
  for (; *environment; environment++) {
    if (strncmp(*environment, "LD_PRELOAD=", strlen("LD_PRELOAD="))) {
      *variable++ = *environment;
    } else {  // These libraries are for the program, and not for qemu itself.
      *word++ = "-E";
      *word++ = *environment;
    }
  }
  *variable = NULL;
  *word++ = path;
  memcpy(word, arguments + 1, count(arguments) * sizeof *arguments);
  return syscall(SYS_execve, QEMU, line, kept);
}

int execv(const char *path, char *const arguments[]) { return execve(path, arguments, environ); }

int execvp(const char *name, char *const arguments[]) {
  char path[PATH_MAX];
  const char *folder = strchr(name, '/') ? NULL : getenv("PATH");
  snprintf(path, sizeof path, "%s", name);
  while (folder) {
    const char *end = strchrnul(folder, ':');
    snprintf(path, sizeof path, "%.*s/%s", (int)(end - folder), folder, name);
    folder = *end && access(path, X_OK) ? end + 1 : NULL;
  }
  return is_for_arm(path) ? execv(path, arguments) : execvpe(name, arguments, environ);
}
