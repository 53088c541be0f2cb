"""How a command reaches its table, and so which secrets its messages must not hold."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_PASSWORD_IN_URI = re.compile(r"://[^/:@\n]*:(.+)@|[?&;](?:password|pwd)=([^&;\n]+)", re.IGNORECASE)


@dataclass(repr=False)
class Access:
    catalog: str | None = None
    verbose: bool = False
    properties: dict[str, str] = field(default_factory=dict)
    """Those given on the command line."""
    _seen: list[Mapping[str, Any]] = field(default_factory=list)

    def remember(self, properties: Mapping[str, Any]) -> None:
        """Note more properties that may hold credentials, at any depth."""
        self._seen.append(properties)
        for value in properties.values():
            if isinstance(value, Mapping):
                self.remember(value)

    def redact(self, text: str) -> str:
        from pyiceberg_planutil.io.faults import redact

        for properties in [self.properties, *self._seen]:
            # A driver may quote a password, or a piece of it, apart from its URI.
            for found in _PASSWORD_IN_URI.finditer("\n".join(map(str, properties.values()))):
                password = found[1] or found[2]
                for piece in (password, *password.split("@")):
                    text = redact(text, {"password": piece})
            text = redact(text, properties)
        return text
