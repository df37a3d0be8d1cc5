"""Apart from the client, so that code which only catches the error loads no HTTP library."""

from collections.abc import Collection

import msgspec


class KubeError(Exception):
    """Any failure to talk to the API server. `status` is 0 when there was no reply."""

    def __init__(
        self,
        message: str,
        *,
        status: int = 0,
        reason: str = "",
        causes: Collection[str] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(f"HTTP {status} {reason}: {message}" if status else message)
        self.message = message
        self.status = status
        self.reason = reason
        # Such as "DisruptionBudget". Decide by these, since the message is for people and changes between releases.
        self.causes = causes
        self.retry_after = retry_after


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class Status(msgspec.Struct):
    """How the API server describes a failure, in a reply or in a watch."""

    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)

    def as_error(self, retry_after: float | None = None) -> KubeError:
        causes = [cause.reason for cause in self.details.causes]
        return KubeError(self.message, status=self.code, reason=self.reason, causes=causes, retry_after=retry_after)
