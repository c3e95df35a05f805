"""Finds the events in a NeXus file, through hard, soft and external links."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .measurement import FOR_HISTOGRAMS, FileError

# Each field's name, and what SNS called it before the standard.
TIMES = ("event_time_offset", "event_time_of_flight")
IDS = ("event_id", "event_pixel_id")
_LISTED = 20


@dataclass
class EventGroup:
    group: Any
    paths: list[str] = field(default_factory=list)  # Links give a group several.
    parents: list[Any] = field(default_factory=list)

    def member(self, *names: str) -> Any:
        """The field of one of these names, or None."""
        name = next((name for name in names if name in self.group), None)
        if name is not None and self.group.get(name) is None:
            raise FileError(_broken_link(self.group, name, f"{self.paths[0]}/{name}"))
        return None if name is None else self.group[name]

    def beside(self, name: str) -> Any:
        found = (group.get(name) for group in (*self.parents, self.group))
        return next((item for item in found if item is not None), None)

    def has_events(self) -> bool:
        return any(getattr(self.group.get(name), "size", 0) for name in TIMES)

    def is_detector(self) -> bool:
        classes = [text(group, "NX_class") for group in (self.group, *self.parents)]
        return "NXmonitor" not in classes and any(name in self.group for name in IDS)


def text(item: Any, attribute: str) -> str:
    value = next(iter(np.ravel(item.attrs.get(attribute, ""))), "")
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    if not isinstance(value, bytes):
        return ""
    try:
        return value.decode().strip()
    except UnicodeDecodeError:  # The micro sign, from older software.
        return value.decode("latin-1").strip()


def _broken_link(group: Any, name: str, path: str) -> str:
    link = group.get(name, getlink=True)
    target = getattr(link, "filename", None) or getattr(link, "path", "something")
    return f"{path} links to {target}, which cannot be opened"


def _walk(file: Any) -> tuple[list[EventGroup], list[str]]:
    """The groups with events, each once, and what to say of links that lead nowhere."""
    found: dict[Any, EventGroup] = {}
    broken, seen, waiting = [], {file["/"]}, deque([(file["/"], "")])
    while waiting:
        parent, prefix = waiting.popleft()
        for name in parent:
            try:
                item = parent[name]
            except (KeyError, OSError, RuntimeError):  # The last is a circle of soft links.
                broken.append(_broken_link(parent, name, f"{prefix}{name}"))
                continue
            if not hasattr(item, "keys"):
                continue
            if text(item, "NX_class") == "NXevent_data" or any(times in item for times in TIMES):
                events = found.setdefault(item, EventGroup(item))
                events.paths.append(f"{prefix}{name}")
                events.parents.append(parent)
            if item not in seen:
                seen.add(item)
                waiting.append((item, f"{prefix}{name}/"))
    return list(found.values()), broken


def _some(texts: list[str]) -> str:
    more = f" and {len(texts) - _LISTED} more" if len(texts) > _LISTED else ""
    return ", ".join(texts[:_LISTED]) + more


def choose(file: Any, wanted: str | None, notes: list[str]) -> EventGroup:
    """The group that `wanted` names or holds; by default, the only detector with events."""
    groups, broken = _walk(file)
    if not groups:
        raise FileError(f"it has no NXevent_data group; {_some(broken) or FOR_HISTOGRAMS}")
    if wanted is None:
        filled = [events for events in groups if events.has_events()] or groups[:1]
        chosen = [events for events in filled if events.is_detector()] or filled
    else:
        item = file.get(wanted)
        chosen = [events for events in groups if item == events.group]
        chosen = chosen or [events for events in groups if item in events.parents]
    if len(chosen) != 1:
        names = _some(sorted(events.paths[0] for events in groups))
        cause = f"--group must name one of its NXevent_data groups: {names}"
        raise FileError("; ".join([cause, *broken[:_LISTED]]))
    if wanted is None:
        if others := [events.paths[0] for events in groups if events is not chosen[0]]:
            notes.append(f"this is {chosen[0].paths[0]}; --group plays {_some(others)}")
        notes += [_some(broken)] if broken else []
    return chosen[0]
