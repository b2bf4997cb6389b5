"""A script that confines its own process and then becomes the command. Its arguments are the command.

The runner has threads, so it cannot do this between fork and exec. Every command waits for this script to
start, so it imports as little as it can.
"""

# `signal` wraps this module, and takes several milliseconds to import.
import _signal  # type: ignore[import-not-found]
import ctypes
import marshal
import os
import struct
import sys

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR, _LANDLOCK_RESTRICT_SELF = 428, 429, 442, 446
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_AT_FDCWD, _AT_RECURSIVE, _OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = -100, 0x8000, 1, 4
_MS_RDONLY, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 0x1000, 0x4000, 0x80000
_MOUNT_ATTR_RDONLY, _MOUNT_ATTR_NODEV = 1, 4
_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _PR_SET_NO_NEW_PRIVS = 22, 2, 38
_CAPABILITY_VERSION = 0x20080522
# Root keeps CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER, so that it can work in a workspace that another user
# owns. Landlock holds against all three.
_KEPT_CAPABILITIES = 0b1011
_CANNOT_RUN = 126

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> int:
    converted = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, function)(*converted)
    if result < 0:
        name = f"system call {arguments[0]}" if function == "syscall" else function
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def _enter_mount_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        identity = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in identity.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
    # Without this, the mounts that follow could spread to the rest of the system.
    _call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)


def _restrict_mounts(path: bytes, attributes: int) -> None:
    change = struct.pack("=QQQQ", attributes, 0, 0, 0)
    _call("syscall", _MOUNT_SETATTR, _AT_FDCWD, path, _AT_RECURSIVE, change, len(change))


def _bind(source: bytes, target: bytes) -> None:
    _call("mount", source, target, None, _MS_BIND | _MS_REC, None)


def _arrange_mounts(writable: list[bytes], binds: list[tuple[bytes, bytes]], covered: list[bytes]) -> None:
    _enter_mount_namespace()
    if b"/" not in writable:
        # The copies are taken first, so they stay writable when everything else becomes read-only.
        flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
        copies = {path: _call("syscall", _OPEN_TREE, _AT_FDCWD, path, flags) for path in writable}
        _restrict_mounts(b"/", _MOUNT_ATTR_RDONLY)
        for path, copy in copies.items():
            _call("syscall", _MOVE_MOUNT, copy, b"", _AT_FDCWD, path, _MOVE_MOUNT_F_EMPTY_PATH)
    for source, target in binds:
        _bind(source, target)
    for path in covered:
        if os.path.isdir(path):
            _call("mount", b"tmpfs", path, b"tmpfs", _MS_RDONLY, b"mode=555")
        else:
            # A device on a mount that forbids devices cannot be opened at all.
            _bind(b"/dev/null", path)
            _restrict_mounts(path, _MOUNT_ATTR_RDONLY | _MOUNT_ATTR_NODEV)
    # The working folder still refers to the mounts as they were before.
    os.chdir(os.getcwd())


def _drop_capabilities() -> None:
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION, 0))
    sets = (ctypes.c_uint32 * 6)()
    _call("capget", header, sets)
    kept = sets[1] & _KEPT_CAPABILITIES if os.geteuid() == 0 else 0
    _call("capset", header, (ctypes.c_uint32 * 6)(kept, kept))


def _confine(ruleset: int, socket_filter: bytes) -> None:
    # This also keeps root from getting its capabilities back at the next exec.
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _drop_capabilities()
    if socket_filter:
        steps = ctypes.create_string_buffer(socket_filter)
        program = struct.pack("HP", len(socket_filter) // 8, ctypes.addressof(steps))
        _call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)
    _call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
    # Only the three standard streams reach the command.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))


def _main(command: list[str]) -> None:
    mounts, limits, variables = marshal.loads(bytes.fromhex(os.environ["PLAN"]))
    try:
        if mounts:
            _arrange_mounts(*mounts)
        # With no command, the runner only wants to know whether mounts work here.
        if command:
            _confine(*limits)
            # Python ignores these two signals, and the command would inherit that.
            for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
                _signal.signal(number, _signal.SIG_DFL)
            os.execve(command[0], command, variables)
    except (OSError, ValueError) as error:
        print(f"The command did not run, because it could not be confined: {error}", file=sys.stderr)
        sys.exit(_CANNOT_RUN)


if __name__ == "__main__":
    _main(sys.argv[1:])
