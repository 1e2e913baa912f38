"""The error that a client gets."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from starlette.responses import JSONResponse


class Refusal(Exception):
    """An HTTP error, in the shape that OpenAI's clients read."""

    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.error: dict[str, Any] = {"message": message, "type": kind, "param": param, "code": code}

    def response(self) -> "JSONResponse":
        from starlette.responses import JSONResponse  # late, since `invocant rm` works without the extra

        return JSONResponse({"error": self.error}, self.status, self.headers)


def missing(id: str) -> Refusal:
    return Refusal(404, "not_found", f"There is no {id!r:.80}.")
