"""Where the listener is, who may call it, and where its reports go."""

import ipaddress
import re
from collections.abc import Sequence
from typing import NamedTuple

from glve_cedt.infra.errors import InputError

AE_TITLE = re.compile(r"[ -\[\]-~]{1,16}")  # printable ASCII without the backslash


class Caller(NamedTuple):
    title: str
    address: str  # empty for any


class Station(NamedTuple):
    host: str
    port: int
    title: str
    callers: list[Caller]  # empty for any

    @classmethod
    def parse(cls, host: str, port: int, title: str, allowed: Sequence[str]) -> "Station":
        host = "127.0.0.1" if host.lower() == "localhost" else _address(host, "--host")
        callers = []
        for text in filter(None, (part.strip() for typed in allowed for part in typed.split(","))):
            name, _, address = text.partition("@")
            callers.append(Caller(_title(name, "--allow"), _address(address, "--allow") if address else ""))
        if not (callers or ipaddress.ip_address(host).is_loopback):
            raise InputError(
                f"--host {host} can be reached from other machines. Name each caller with --allow AET@ADDRESS."
            )
        return cls(host, port, _title(title, "--ae-title"), callers)

    def admits(self, title: str, address: str) -> bool:
        return not self.callers or any(Caller(title.strip(), known) in self.callers for known in ("", address))


class Destination(NamedTuple):
    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Destination":
        parts = re.fullmatch(r"(.+)@\[?([^@\s\]]+)\]?:(\d{1,5})", text.strip())
        if not parts or not 0 < int(parts[3]) < 2**16:
            raise InputError(f"--send {text}: write it as AET@HOST:PORT, such as ORTHANC@127.0.0.1:4242.")
        return cls(_title(parts[1], "--send"), parts[2], int(parts[3]))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


def _title(text: str, option: str) -> str:
    if not AE_TITLE.fullmatch(text.strip()):
        raise InputError(f"{option}: '{text}' is no AE title, which has 1 to 16 ASCII characters and no backslash.")
    return text.strip()


def _address(text: str, option: str) -> str:
    try:
        return str(ipaddress.ip_address(text.strip()))
    except ValueError:
        raise InputError(f"{option}: '{text}' is not an IP address. Write one such as 127.0.0.1.") from None
