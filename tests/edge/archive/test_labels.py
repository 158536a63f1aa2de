import pytest

from spanwise.errors import NotFound
from spanwise.signals.types import Frame, Measurement
from spanwise.signals.values import Label
from support.sensors import T0, block


def add(archive, label="sound", **subject):
    with archive.database.write() as db:
        subject = subject or {"start": T0 + 10, "end": T0 + 20}
        return archive.add_label(db, "bridge", Label(task="state", label=label, **subject))


def test_a_newer_label_replaces_the_older_and_a_repeat_changes_nothing(archive):
    first = add(archive)
    add(archive, "other", start=T0, end=T0 + 1)
    revision = archive.labelled_revision("state")
    assert (add(archive), archive.labelled_revision("state")) == (first, revision)
    add(archive, "cracked")
    assert [stored.label.label for stored in archive.labels("state")] == ["other", "cracked"]


def test_the_revision_moves_only_for_new_data_under_a_label(archive):
    frame = Frame(T0, b"image")
    add(archive)
    add(archive, frame=frame.sha256)

    def moves(*items):
        before = archive.labelled_revision("state")
        archive.add(items)
        return archive.labelled_revision("state") > before

    assert not moves(block(9, [0] * 100), block(20, [0] * 100))
    assert not moves(block(15, [0], structure="tunnel"))
    assert moves(block(15, [0]))
    assert not moves(block(15, [0]))
    assert moves(Measurement("bridge", "camera", frame))
    assert archive.frame(frame.sha256).value == frame


def test_a_label_is_withdrawn_once(archive):
    label_id = add(archive)
    with archive.database.write() as db:
        archive.withdraw_label(db, label_id)
        with pytest.raises(NotFound):
            archive.withdraw_label(db, label_id)
    assert (archive.labels("state"), archive.labelled_revision("state")) == ([], 2)
