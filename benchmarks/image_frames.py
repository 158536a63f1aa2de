"""CPU time of each step that a gateway takes with one frame, on a mosaic of real photographs.

OMP_NUM_THREADS=1 python benchmarks/image_frames.py DATA

The assessment is timed as this CPU runs it, and in float32 as one without bfloat16 does.
"""

import io
import sys
import time
from itertools import cycle, product
from pathlib import Path

from PIL import Image

from spanwise.datasets import load_dataset
from spanwise.federation.tasks.defaults import for_new_task
from spanwise.federation.tasks.images import READY
from spanwise.federation.tasks.task import Task
from spanwise.settings import parse
from spanwise.signals import frames
from spanwise.signals.types import Frame
from spanwise_edge.learning.predictor import Predictor
from spanwise_edge.learning.training.first_model import first_model


def mosaic(items, width, height):
    image, file = Image.new("RGB", (width, height)), io.BytesIO()
    for corner, item in zip(product(range(0, width, 128), range(0, height, 128)), cycle(items)):
        image.paste(Image.open(item.path), corner)
    image.save(file, "JPEG", quality=85)
    return Frame(0, file.getvalue())


def timed(name, step, *arguments):
    step(*arguments)
    started = time.process_time()
    result = step(*arguments)
    print(f"  {name}: {1000 * (time.process_time() - started):.0f} ms")
    return result


if __name__ == "__main__":
    dataset = load_dataset(Path(sys.argv[1]))
    task = for_new_task(parse(Task, {"name": "cracks"} | READY["lining-cracks"], "task"))
    predictor, exact = (Predictor(first_model(task), exact=exact) for exact in (False, True))
    for size in ((256, 256), (1280, 720), (1800, 1800), (3840, 2160)):
        frame = mosaic(dataset.items, *size)
        print(f"{size[0]} × {size[1]}, {len(frame.data) // 1000} kB")
        timed("check", frames.check_image, frame.data)
        timed("camera faults", frames.measure_quality, frame.data, frames.WHOLE)
        answer = timed("assessment", predictor.predict, frame)
        timed("assessment in float32", exact.predict, frame)
        timed("heat map in float32", exact.heat_map, frame, answer, "crack")
        timed(f"heat map ({len(answer.tiles)} tiles)", predictor.heat_map, frame, answer, "crack")
