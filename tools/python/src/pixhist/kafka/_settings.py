"""The command's options, which its --help explains."""

from dataclasses import dataclass
from typing import Literal

from .._connection import Key


@dataclass(frozen=True, kw_only=True)
class Settings:
    brokers: str
    properties: dict[str, str]
    events: str
    runs: str | None
    results: str | None
    status: str | None
    source: str | None
    name: str | None
    first_id: int
    bin_ns: float | None
    start: Literal["latest", "earliest", "run"]
    hold_ms: float
    hold_mib: int
    interval: float
    to: str
    control: str
    timeout: float
    server_key: Key | None
    key: Key | None
