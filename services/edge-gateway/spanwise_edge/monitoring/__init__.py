"""Watching a structure with no damage labels.

`limits` and `silence` judge a message as it arrives. The rest make up a `watch`, which is pure:

    can it be believed?    quality, gauges, thermometer, faults
    what does it show?     vibration, periodogram, tracking, weather
    what was usual?        baseline, thermal, fleet
    has that changed?      novelty

`feed` gives it an archive's data in order: `replay` from files, and `live` on a gateway.
"""
