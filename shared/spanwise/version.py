"""The release of Spanwise that this is."""

__version__ = "0.2.0"
