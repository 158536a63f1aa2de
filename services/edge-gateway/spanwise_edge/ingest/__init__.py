"""Turns MQTT messages into stored data: decode, commit, acknowledge, then tell the listeners."""
