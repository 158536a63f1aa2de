import pytest
from PIL import ImageDraw, ImageFilter

from spanwise.datasets import load_dataset
from spanwise.signals.types import Frame, Measurement
from spanwise_edge.cameras.service import Cameras
from spanwise_edge.cameras.settings import CameraSettings
from support.pictures import concrete, photo, saved


def with_clock(n):
    still = concrete(0, (320, 240))
    ImageDraw.Draw(still).text((2, 2), f"08:00:0{n}")
    return saved(still)


FAULTS = {
    "dark": lambda n: photo(n, light=8),
    "glare": lambda n: photo(n, light=400),
    "blurred": lambda n: saved(
        concrete(n, crack=(0, 0, 60, 60)).filter(ImageFilter.GaussianBlur(5))
    ),
    "frozen": with_clock,
}
SOUND = [photo(n, cracked=True) for n in range(6)]


def show(cameras, images, sensor="cam"):
    cameras.listen([Measurement("tunnel", sensor, Frame(t, data)) for t, data in enumerate(images)])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_one_sensor_incident_that_clears(archive, incidents, fault):
    show(Cameras((), archive, incidents, tuple), SOUND)
    restarted = Cameras((), archive, incidents, tuple)
    show(restarted, map(FAULTS[fault], range(8)))
    [incident] = incidents.listed()
    assert (incident.kind, incident.cause, incident.active) == (
        "sensor",
        f"camera-{fault}:cam",
        True,
    )
    show(restarted, SOUND)
    assert not incidents.raised("tunnel")


def test_a_passing_shadow_dimmer_light_or_an_expected_night_is_no_fault(archive, incidents):
    outdoor = CameraSettings(structure="tunnel", sensor="portal", faults=["frozen"])
    cameras, dark = (
        Cameras([outdoor], archive, incidents, tuple),
        list(map(FAULTS["dark"], range(8))),
    )
    show(cameras, [*SOUND, *dark[:2], *(photo(n, True, light=50) for n in range(8))])
    show(cameras, dark, "portal")
    assert incidents.listed() == []


def test_blur_shows_on_a_plain_wall_and_a_dark_object_is_not_blur(archive, incidents):
    cameras, walls = (
        Cameras((), archive, incidents, tuple),
        [concrete(n, (256, 256)) for n in range(12)],
    )
    blurred = [wall.filter(ImageFilter.GaussianBlur(5)) for wall in walls[6:]]
    show(cameras, map(saved, walls[:6] + blurred), "fogged")
    for wall in walls[6:]:
        wall.paste((0, 0, 0), (20, 20, 60, 60))
    show(cameras, map(saved, walls), "obstructed")
    assert [incident.cause for incident in incidents.listed()] == ["camera-blurred:fogged"]


def test_real_photographs_in_a_row_are_no_fault(archive, incidents, data):
    cameras = Cameras((), archive, incidents, tuple)
    for name in ("rail", "tunnel-leakage"):
        show(cameras, [i.path.read_bytes() for i in load_dataset(data / name).items[:300]], name)
    assert incidents.listed() == []
