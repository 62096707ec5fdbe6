# What the binding needs of Python, libc and the compiler, beyond Cython's own declarations.
from cpython.ref cimport PyObject

cdef extern from "Python.h" nogil:
    ctypedef void *PyThread_type_lock
    const unsigned long PYTHREAD_INVALID_THREAD_ID
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock)
    int PyThread_acquire_lock(PyThread_type_lock, int wait)
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)
    void PyThread_release_lock(PyThread_type_lock)
    unsigned long PyThread_start_new_thread(void (*)(void *) noexcept nogil, void *)
    PyObject *PyEval_GetGlobals()

cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject *)
    str PyUnicode_DecodeFSDefault(const char *)
    # This leaves a handler's exception set, for a later raise_if_set.
    int run_signal_handlers "PyErr_CheckSignals"()
    void raise_if_set "(void)PyErr_Occurred"() except *

cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t *, int, unsigned)
    int sem_wait(sem_t *)
    int sem_post(sem_t *)

cdef extern from "<poll.h>" nogil:
    enum:
        POLLIN, POLLOUT
    struct pollfd:
        int fd
        short events, revents
    int poll(pollfd *, unsigned long, int)

cdef extern from "<sys/socket.h>" nogil:
    enum:
        SOL_SOCKET, SO_SNDBUF
    ctypedef unsigned socklen_t
    int getsockopt(int, int, int, void *, socklen_t *)

cdef extern from "<sys/ioctl.h>":
    enum:
        TIOCOUTQ

cdef extern from "<fcntl.h>":
    enum:
        F_DUPFD_CLOEXEC

cdef extern from "<unistd.h>" nogil:
    int dup3(int, int, int)

cdef extern from * nogil:
    """
    #define init_struct(pointer) (memset(pointer, 0, sizeof *(pointer)), (pointer)->struct_size = sizeof *(pointer))
    #define atomic_add(counter, amount) __atomic_add_fetch(counter, amount, __ATOMIC_ACQ_REL)
    #ifdef __GLIBC__
    #define call_with_exit_status(function, argument) (on_exit(function, argument) == 0)
    #else
    #define call_with_exit_status(function, argument) ((void)(function), 0)
    #endif
    """
    # Zeroes a public struct and sets its struct_size, so that every field, known here or not, takes its default.
    void init_struct(void *)
    long atomic_add(long *, long)
    # Tells whether libc will call the function when the process exits. musl has no such call.
    bint call_with_exit_status(void (*)(int, void *) noexcept nogil, void *)
