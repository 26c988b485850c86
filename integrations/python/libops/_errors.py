"""The library's statuses, as exceptions."""


class Error(RuntimeError):
    """A call failed. As in PyTorch, that is a RuntimeError."""


class InvalidArgumentError(Error, ValueError):
    """The call is wrong on every device."""


class UnsupportedError(Error, NotImplementedError):
    """The call is valid, but this device or build cannot run it."""


class OutOfMemoryError(Error, MemoryError):
    """The library could not allocate its workspace or packed weights."""


_BY_STATUS = {
    "invalid argument": InvalidArgumentError,
    "unsupported": UnsupportedError,
    "out of memory": OutOfMemoryError,
}


def from_status(status: str, message: bytes) -> Error:
    """The extension module raises what this returns."""
    return _BY_STATUS.get(status, Error)(message.decode(errors="replace"))
