"""User names, without ever waiting for a directory server."""

import pwd
import queue
import threading

from nodetide_agent.node.files import read_if_possible
from nodetide_schemas.limits import MAX_NAME_LENGTH
from nodetide_schemas.record import clean_text

_KEEP_NAME_S = 3600
_RETRY_UNKNOWN_S = 60


def find_in_passwd(passwd: bytes, uid: int) -> str | None:
    wanted = [b"%d" % uid]
    for line in passwd.splitlines():
        columns = line.split(b":")
        if columns[2:3] == wanted:
            return clean_text(columns[0], MAX_NAME_LENGTH) or None
    return None


class UserNames:
    """Local users are named at once. Others are named from the sample after their lookup returns."""

    def __init__(self, root: str) -> None:
        self._passwd = f"{root}/etc/passwd"
        self._names: dict[int, str] = {}
        self._expiry: dict[int, float] = {}
        self._requests: queue.SimpleQueue[tuple[int, float] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def name(self, uid: int, now: float) -> str | None:
        if now >= self._expiry.get(uid, now):
            self._refresh(uid, now)
        return self._names.get(uid)

    def close(self) -> None:
        self._requests.put(None)

    def _refresh(self, uid: int, now: float) -> None:
        if name := find_in_passwd(read_if_possible(self._passwd), uid):
            self._names[uid], self._expiry[uid] = name, now + _KEEP_NAME_S
            return
        self._expiry[uid] = float("inf")  # until the answer comes, so that questions cannot pile up
        self._requests.put((uid, now))
        if self._thread is None:
            self._thread = threading.Thread(target=self._look_up, name="user-names", daemon=True)
            self._thread.start()

    def _look_up(self) -> None:
        while request := self._requests.get():
            uid, asked_at = request
            try:
                self._names[uid] = clean_text(pwd.getpwuid(uid).pw_name, MAX_NAME_LENGTH) or str(uid)
                self._expiry[uid] = asked_at + _KEEP_NAME_S
            except (KeyError, OSError):  # a name that was known is kept through the server's outage
                self._expiry[uid] = asked_at + _RETRY_UNKNOWN_S
