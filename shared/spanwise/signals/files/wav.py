"""Reads WAV, through libsndfile. Whole-number samples are the converter's counts."""

import re
from collections.abc import Iterator

from spanwise.signals.files.block import BLOCK_VALUES, Block, even_blocks
from spanwise.signals.files.source import Source


def blocks(source: Source) -> Iterator[Block]:
    with source.library("soundfile").SoundFile(source.path) as file:
        bits = re.fullmatch(r"PCM_[SU]?(\d+)", file.subtype)
        full_scale, unit = (2 ** (int(bits[1]) - 1), "counts") if bits else (1, "")
        names = [f"channel {number + 1}" for number in range(file.channels)]
        rate_hz, first = source.rate(file.samplerate), 0
        for part in file.blocks(BLOCK_VALUES // file.channels, always_2d=True):
            samples = part.T * full_scale
            yield from even_blocks(
                first / rate_hz, False, rate_hz, names, [unit] * len(names), samples
            )
            first += len(part)
