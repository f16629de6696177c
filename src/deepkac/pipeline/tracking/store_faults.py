"""Why a request to the store failed, what the user can do, and whether to wait and ask again."""

import re
from dataclasses import dataclass

TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"


@dataclass(frozen=True)
class Fault:
    message: str
    is_slow: bool = False  # the store is there, and may answer if it is given time


SILENT = Fault(
    f"the server does not answer in time. Check it, or set {TIMEOUT_VARIABLE} to more seconds.", is_slow=True
)
_BY_TEXT = {
    "No space left|disk is full|quota exceeded|File too large|disk I/O error": Fault(
        "its disk is full or failing. Free some space, or choose another store."
    ),
    "readonly database|Read-only file system|Errno (1|13|17|20)\\]|unable to open database": Fault(
        "its file or folder cannot be written. Make it writable, or choose another store."
    ),
    "not a database|disk image is malformed": Fault(
        "its file is damaged. Move that away, and a new store is made."
    ),
    "database is locked": Fault("another program keeps it locked. Let that end.", is_slow=True),
    "timed out": SILENT,
    "SSLError": Fault("no secure connection was made. Check the address and the server's certificate."),
    "Max retries exceeded|Connection aborted|Connection broken": Fault(
        "the server does not answer. Check its address, and that it is running."
    ),
}


def diagnose(error: Exception) -> Fault:
    """MLflow wraps the errors of requests, urllib3 and SQLAlchemy, and often keeps only their text."""
    text, status = str(error), _http_status(error)
    if status in (401, 403):
        return Fault(
            f"the server refuses access (HTTP {status}). Set MLFLOW_TRACKING_USERNAME and "
            "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, for an account that may write there."
        )
    if status in (408, 429, 502, 503, 504):
        return Fault(f"the server stays busy or unavailable (HTTP {status}). Try later.", is_slow=True)
    if status == 413:
        return Fault("the server refuses a file as too large (HTTP 413). Raise its limit.")
    if status == 500:
        return Fault("the server has an error of its own (HTTP 500). See its log.")
    for pattern, fault in _BY_TEXT.items():
        if re.search(pattern, text):
            return fault
    return Fault(text.partition("\n")[0].rstrip(".") + ".")


def _http_status(error: Exception) -> int | None:
    if found := re.search(
        r"(?:too many |error code |^)(\d{3}) (?:error resp|!=|Client E|Server E)", str(error)
    ):
        return int(found[1])
    codes = {"UNAUTHENTICATED": 401, "CUSTOMER_UNAUTHORIZED": 401, "PERMISSION_DENIED": 403}
    return codes.get(getattr(error, "error_code", ""))
