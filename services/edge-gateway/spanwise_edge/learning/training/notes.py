"""What a learner has to tell the people who read a gateway's status."""

from pydantic import BaseModel

from spanwise.node.store import state
from spanwise.node.store.database import Connection


class Notes(BaseModel):
    too_few: str | None = None
    """Why the site's labels are too few to share."""
    unknown_labels: str | None = None
    scarce_labels: str | None = None
    no_reference: str | None = None
    false_alarms: str | None = None
    """Why the stable version is not served."""

    @property
    def notice(self) -> str | None:
        notices = self.false_alarms, self.no_reference, self.unknown_labels, self.scarce_labels
        return "; ".join(filter(None, notices)) or None


def load(db: Connection, task: str) -> Notes:
    return Notes(**state.get(db, f"notes/{task}", {}))


def change(db: Connection, task: str, **notes: str | None) -> None:
    before = load(db, task).model_dump()
    if before | notes != before:
        state.put(db, f"notes/{task}", before | notes)
