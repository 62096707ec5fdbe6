# Fails each system call of the library in turn.
