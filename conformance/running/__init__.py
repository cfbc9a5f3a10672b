"""From a case to its result: guarded buffers, checks, the child process and its supervisor."""
