"""Keeps the password in a store's address out of every file, tag, name and message.

It is taken out as soon as it is seen, and waits in the environment, which a sweep's workers inherit.
"""

import json
import os
import re
from contextlib import suppress
from urllib.parse import quote

lazy from omegaconf import OmegaConf
lazy from omegaconf.errors import OmegaConfBaseException

_VARIABLE = "DEEPKAC_STORE_LOGINS"
# A user's name alone is kept for a database, which finds the password by it. For HTTP it may be a token.
_ADDRESS = re.compile(
    r"""(?P<scheme>(?P<web>https?://)|[a-z][\w+.-]*://)
        (?:(?P<login>[^/:\s]*(?(web)(?::(?:(?!://).)*)?|:(?:(?!://).)*))@)?
        (?P<place>[^\s,'"}]*)""",
    re.VERBOSE | re.IGNORECASE,
)
_NO_SCHEME = re.compile(r"""^([+\w.]+=['"]?)?[^/\s:=]*:[^/]*@""")
_IN_QUERY = re.compile(r"(?<=[?&])(password|passwd|pwd|token|odbc_connect)\\?=[^&]*&?", re.IGNORECASE)


def without_passwords(text: str) -> str:
    return _ADDRESS.sub(_public, text)


def set_aside(text: str) -> str:
    """`text` without its passwords, which `with_password` can then put back."""
    text = _NO_SCHEME.sub(r"\1", text)
    if "${" in text and _logins(text):
        with suppress(OmegaConfBaseException):  # one that names a key must use MLflow's variables
            text = OmegaConf.create({"text": text}).text
    if found := _logins(text):
        os.environ[_VARIABLE] = json.dumps(_remembered() | found)
    return without_passwords(text)


def with_password(uri: str) -> str:
    """The address to give MLflow, with a password that was set aside or is in MLFLOW_TRACKING_URI."""
    return (_logins(os.environ.get("MLFLOW_TRACKING_URI", "")) | _remembered()).get(uri.rstrip("/"), uri)


def _remembered() -> dict[str, str]:
    return json.loads(os.environ.get(_VARIABLE, "{}"))


def _logins(text: str) -> dict[str, str]:
    """Each address in `text` that has a password, by its public form."""
    secret = (address for address in _ADDRESS.finditer(text) if _public(address) != address[0])
    return {_unescaped(_public(address)).rstrip("/"): _whole(address) for address in secret}


def _public(address: re.Match[str]) -> str:
    place, removed = _IN_QUERY.subn("", address["place"])
    return address["scheme"] + (place.rstrip("?&") if removed else place)


def _whole(address: re.Match[str]) -> str:
    login = quote(_unescaped(address["login"]), safe="%:") + "@" if address["login"] else ""
    return address["scheme"] + login + _unescaped(address["place"])


def _unescaped(text: str) -> str:
    """Hydra's grammar puts a backslash before these characters."""
    return re.sub(r"\\([()\[\]{}:=, ])", r"\1", text)
