"""What every stored file says of itself, and how an earlier version of it becomes today's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from deepkac.core.errors import InputError

type Migration = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Format:
    """A kind of stored file. The nth of its `migrations` turns the content of version n into n + 1."""

    name: str
    remedy: str  # for a damaged file
    migrations: Sequence[Migration] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def damaged(self, source: object) -> InputError:
        return InputError(f"{source} is damaged, or is not a {self.name}. {self.remedy}")

    def require_known(self, source: object, version: object) -> int:
        if not isinstance(version, int) or version < 1:
            raise self.damaged(source)
        if version > self.version:
            raise InputError(f"{source} has format version {version}, from a newer deepkac. Upgrade deepkac.")
        return version

    def upgraded(self, source: object, version: object, content: dict[str, Any]) -> dict[str, Any]:
        """The `content` that was read from `source`, as today's version has it."""
        for migrate in self.migrations[self.require_known(source, version) - 1 :]:
            try:
                content = migrate(content)
            except (LookupError, TypeError, ValueError) as error:
                raise self.damaged(source) from error
        return content
