"""Guarded buffers behind an agent. The host rebuilds each one's bytes from little more than what is new to it."""

from typing import Any

import numpy as np
from cachetools import LRUCache

from kreg.core.case import Array
from kreg.core.expr import round_up
from kreg.core.plan import Buffer, Plan
from kreg.runtime.guards import GuardedBuffer, Guards
from kreg.runtime.remote.link import Reply
from kreg.runtime.remote.protocol import DIGEST_BYTES, digest_of
from kreg.runtime.remote.session import AgentSession, place_in
from kreg.runtime.session import as_bytes

_OUTPUTS_KEPT = 1 << 28  # bytes
_DIGESTS_OFFERED = 64


class _MirroredBuffer(GuardedBuffer):
    session: AgentSession

    def __init__(
        self, session: AgentSession, spec: Buffer, outer: Any, front: int, outputs: LRUCache[bytes, Array]
    ) -> None:
        super().__init__(session, spec, outer, front)
        self._outputs, self._digest = outputs, b""
        self._held: dict[bytes, Array] = {}  # what the buffer may turn out to hold, by digest
        self._body: Reply | None = None
        self._zones: list[tuple[int, Reply]] = []

    def load(self, half_word: int, content: Array | None = None) -> None:
        self._word = half_word * 0x10001
        if not self.spec.image:
            self.session.fill(self._outer, self._word, 0, self._total)
        elif content is None:
            self.session.write(place_in(self._outer), as_bytes(self._poison()), lasting=False)
        if content is not None:
            data = as_bytes(content)
            self._digest = self._digest if content is self._content else digest_of(data)
            self.session.write(place_in(self._outer, self._front), data, True, self._digest)
        self._content = content

    def _poison(self) -> Array:
        return np.full(self._total // 4, self._word, np.uint32).view(np.uint8)

    def request(self) -> None:
        """Asks, in the run's own batch, for what `fetch` needs. Nobody reads scratch or packed memory."""
        link, size = self.session.link, self.spec.nbytes
        edges = (0, self._front), (self._end // 4 * 4, round_up(self._end, 4)), (round_up(self._end, 4), self._total)
        self._zones = [
            (start, link.send("INSPECT", *place_in(self._outer, start), stop - start, self._word))
            for start, stop in edges
            if start < stop
        ]
        if self.spec.role == "output":
            self._held = dict([item for item in self._outputs.items() if item[1].size == size][-_DIGESTS_OFFERED:])
        elif self._content is not None:
            self._held = {self._digest: as_bytes(self._content)}
        else:
            return
        self._body = link.send("FETCH", *place_in(self._outer, self._front), size, data=b"".join(self._held))

    def fetch(self) -> None:
        link, self._seen = self.session.link, self._poison()
        for start, reply in self._zones:
            changed = np.frombuffer(link.result(reply), np.uint8)
            self._seen[start : start + changed.size] = changed
        if self._body:
            answer = link.result(self._body)
            digest = answer[:DIGEST_BYTES]
            body = self._held.get(digest, np.frombuffer(answer, np.uint8)[DIGEST_BYTES:])
            self._seen[self._front : self._end] = body
            if self.spec.role == "output" and body.size < _OUTPUTS_KEPT // 2:
                self._outputs[digest] = body


class AgentGuards(Guards):
    session: AgentSession
    _in_this_process = False

    def __init__(self, session: AgentSession) -> None:
        super().__init__(session)
        self._outputs: LRUCache[bytes, Array] = LRUCache(_OUTPUTS_KEPT, lambda body: body.size + 256)
        self._watched: list[_MirroredBuffer] = []
        session.after_run = self._request

    def surround(self, plan: Plan) -> dict[str, GuardedBuffer]:
        self._watched = []
        return super().surround(plan)

    def release(self) -> None:
        self._watched = []
        super().release()

    def _wrap(self, spec: Buffer, outer: Any, front: int) -> GuardedBuffer:
        self._watched.append(_MirroredBuffer(self.session, spec, outer, front, self._outputs))
        return self._watched[-1]

    def _request(self) -> None:
        for buffer in self._watched:
            buffer.request()
