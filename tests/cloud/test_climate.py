import pytest

from spanwise.federation import bulletins, reports
from spanwise.node.store.database import Database
from spanwise_cloud import climate


def told(slope, spread=0.0001):
    return {"terms": {"slope": {"mean": slope, "spread": spread}}}


FIVE = [told(-0.001 * i) for i in range(1, 6)]


def test_the_spread_is_that_of_one_more_structure(database_url):
    database = Database(database_url)
    with database.write() as db:
        for number, body in enumerate(FIVE):
            reports.post(db, "climate", f"bridge {number}", body)
    climate.publish(database)
    with database.read() as db:
        slope = bulletins.get(db, "climate")["terms"]["slope"]
    database.close()
    # Variance 2.5e-6, times 1 + 1/5 for the mean's error, times 4/2 for Student's t.
    assert slope == {"mean": -0.003, "spread": pytest.approx(6e-6**0.5, rel=0.005), "structures": 5}


def test_too_few_structures_say_nothing_and_nonsense_is_left_out():
    assert climate.pool([*FIVE[:4], told(float("nan")), told(1, -1), {"terms": 3}]) == {"terms": {}}


def test_one_wild_structure_cannot_drag_the_mean_far():
    assert climate.pool([*FIVE * 4, told(1)])["terms"]["slope"]["mean"] < -0.0025
