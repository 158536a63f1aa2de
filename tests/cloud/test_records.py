from spanwise.durations import DAY_S
from spanwise.federation import versions
from spanwise.federation.aggregator import status
from support.fleet import play, tensor_fleet


def test_old_records_thin_to_the_last_of_each_day_and_those_that_were_promoted():
    fleet = tensor_fleet("a", keep_versions=2)
    fleet.cloud.keep_records = 4
    for number in range(1, 15):
        fleet.now += DAY_S if number == 7 else 1
        play(fleet, {"a": (1, 1)})
        if number == 3:
            with fleet.cloud.database.write() as db:
                row = versions.find(db, "t", "cloud", 3)
                versions.annotate(db, "t", row, {"gate": {"verdict": "promoted"}})
    with fleet.cloud.database.read() as db:
        numbers = [version["number"] for version in status.version_history(db, "t", "cloud", 100)]
    assert numbers == [3, 6, 11, 12, 13, 14]


def test_a_daily_fleet_keeps_every_record():
    fleet = tensor_fleet("a", keep_versions=2)
    fleet.cloud.keep_records = 4
    for _ in range(9):
        fleet.now += DAY_S
        play(fleet, {"a": (1, 1)})
    with fleet.cloud.database.read() as db:
        assert len(status.version_history(db, "t", "cloud", 100)) == 10
