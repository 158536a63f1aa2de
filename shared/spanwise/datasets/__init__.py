"""Data sets: folders of records or images, with a manifest or with one folder for each class."""

from spanwise.datasets.dataset import Dataset, Item, Kind, Split
from spanwise.datasets.folder import load_dataset, write_dataset

__all__ = ["Dataset", "Item", "Kind", "Split", "load_dataset", "write_dataset"]
