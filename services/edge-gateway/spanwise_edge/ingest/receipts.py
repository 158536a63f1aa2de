"""Tells a redelivered message from a new one with the same content, for data that has no time.

A broker delivers again with the same packet id and the DUP flag (MQTT 3.1.1, section 4.4). The
checksums are kept by id in small pages, so that a commit rewrites one page and not all of them.
"""

import zlib

from paho.mqtt.client import MQTTMessage

from spanwise_edge.ingest.decoder_state import DecoderState

_IDS_IN_A_PAGE = 32
_PAGES = (1 << 16) // _IDS_IN_A_PAGE


class Receipts:
    def __init__(self, decoder_state: DecoderState) -> None:
        self._state = decoder_state
        self._page: int | None = None

    def is_redelivery(self, packet: MQTTMessage) -> bool:
        """Return whether the message was kept before. Call it for every message, in order."""
        page = packet.mid // _IDS_IN_A_PAGE
        if packet.dup:
            return self._checksums(page).get(str(packet.mid)) == _checksum(packet)
        if packet.qos and page != self._page:
            # Ids come round again, so those half a turn away are forgotten before they do.
            self._page, opposite = page, (page + _PAGES // 2) % _PAGES
            if self._checksums(opposite):
                self._state.put(f"receipts/{opposite}", {})
        return False

    def keep(self, packet: MQTTMessage) -> None:
        if packet.qos:
            page = packet.mid // _IDS_IN_A_PAGE
            checksums = self._checksums(page) | {str(packet.mid): _checksum(packet)}
            self._state.put(f"receipts/{page}", checksums)

    def _checksums(self, page: int) -> dict[str, int]:
        return self._state.get(f"receipts/{page}") or {}


def _checksum(packet: MQTTMessage) -> int:
    return zlib.crc32(packet.payload, zlib.crc32(packet.topic.encode()))
