"""What `top` is asked to show, and how keys change that."""

from dataclasses import dataclass, field, replace

from nodetide_consumers.terminal.views import VIEWS

_VIEW_KEYS = dict(zip("12345jnufl", [*VIEWS, *VIEWS], strict=True))


@dataclass(frozen=True)
class Selection:
    view: str
    sort: str
    search: str = ""
    filters: dict[str, str] = field(default_factory=dict)
    offset: int = 0
    is_typing: bool = False
    """Keys go to the search."""

    @property
    def applied_filters(self) -> dict[str, str]:
        return {name: value for name, value in self.filters.items() if name in VIEWS[self.view].filters}

    @property
    def query(self) -> dict[str, str | int]:
        filters = {VIEWS[self.view].filters[name]: value for name, value in self.applied_filters.items()}
        return {"sort": self.sort, "search": self.search, "offset": self.offset, **filters}


def after_key(selection: Selection, key: str, total: int, rows: int) -> Selection | None:
    """Return the selection that `key` leads to, or None to quit. `rows` of `total` fit on the screen."""
    if selection.is_typing:
        return _after_typing(selection, key)
    moves = {"up": -1, "down": 1, "page up": -rows, "page down": rows, " ": rows, "home": -total, "end": total}
    if key in moves:
        return replace(selection, offset=max(0, min(total - rows, selection.offset + moves[key])))
    if key in _VIEW_KEYS or key == "tab":
        names = list(VIEWS)
        view = _VIEW_KEYS.get(key) or names[(names.index(selection.view) + 1) % len(names)]
        return replace(selection, view=view, sort=VIEWS[view].sort, offset=0)
    if key in ("left", "right", "<", ">"):
        return replace(selection, sort=_next_sort(selection, -1 if key in ("left", "<") else 1), offset=0)
    if key == "r":
        sort = selection.sort
        return replace(selection, sort=sort[1:] if sort.startswith("-") else f"-{sort}", offset=0)
    if key in ("/", "escape"):
        return replace(selection, search="", offset=0, is_typing=key == "/")
    return None if key == "q" else selection


def _after_typing(selection: Selection, key: str) -> Selection:
    if key in ("enter", "escape"):
        return replace(selection, search=selection.search if key == "enter" else "", is_typing=False)
    if key == "backspace":
        return replace(selection, search=selection.search[:-1])
    return replace(selection, search=selection.search + key) if len(key) == 1 and key.isprintable() else selection


def _next_sort(selection: Selection, step: int) -> str:
    columns = VIEWS[selection.view].columns
    fields = [column.field for column in columns]
    current = selection.sort.removeprefix("-")
    column = columns[(fields.index(current) + step) % len(columns) if current in fields else 0]
    return f"-{column.field}" if column.is_number or column.field == "severity" else column.field
