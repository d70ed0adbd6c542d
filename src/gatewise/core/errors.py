"""The errors that gatewise raises on purpose. Any other exception is a bug, ours or a model's.

A message writes an option as `name` or `name=value`, in backticks and as Python spells it, so that
the command line can show its own flag in that place.
"""


class GatewiseError(Exception):
    """The base of all errors that a caller can act on."""


class InputError(GatewiseError, ValueError):
    """An argument, a row or a table is not what is allowed."""


class InputTypeError(InputError, TypeError):
    """An argument is of a type that is not allowed."""


class FileFormatError(InputError):
    """A .gw file or a ledger is damaged, is something else, or needs a newer gatewise."""


class LeakageError(InputError):
    """Rows or models are used in a way that would void a certificate or flatter a test."""


class NotCertifiedError(InputError):
    """The audits so far do not allow a new certificate. Later ones may."""


class UpstreamError(GatewiseError):
    """A model's endpoint keeps failing, or does not answer as it was asked to."""


class MissingExtraError(GatewiseError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def of(cls, extra: str, needed_by: str) -> "MissingExtraError":
        return cls(f'{needed_by} needs an extra. In the gatewise folder: pip install ".[{extra}]"')
