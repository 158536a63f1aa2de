"""The cloud's copy of each channel's hourly history: how it is stored, and how it is read."""
