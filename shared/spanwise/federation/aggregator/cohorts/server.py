"""The aggregator's answer to a member's move. A move that is late or repeated changes nothing."""

from collections.abc import Sequence

from spanwise.errors import BadInput, Conflict, Forbidden, NotFound
from spanwise.federation import task_store
from spanwise.federation.aggregator import quarantine, slots
from spanwise.federation.aggregator.cohorts import cohort as cohorts
from spanwise.federation.aggregator.cohorts import selection
from spanwise.federation.aggregator.cohorts.cohort import Cohort, CohortLog, MemberHistory
from spanwise.federation.secure import messages, primitives, ring, schemes
from spanwise.federation.secure.messages import CohortView, Entry, Move
from spanwise.federation.secure.schemes.masks import Masks
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.privacy import MOST_SITES
from spanwise.node.access.accounts import Account
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection, Database


def confer(database: Database, child: Account, task: str, message: bytes, now: float) -> bytes:
    if child.role != "gateway":
        raise Forbidden("only a gateway can be in a cohort")
    move, parts = messages.unpack(Move, message)
    if move.wanted_key:
        with database.read() as db:
            if not (key := schemes.holder_key(db, move.wanted_key)):
                raise NotFound("no holder has that key")
        return messages.pack(CohortView(wanted="patience"), [key])
    with database.write() as db:
        state = task_store.lock(db, task)
        if not state.task.secure.scheme:
            raise Conflict(f"task {task!r} takes plain updates")
        quarantine.refuse(db, child.name)
        record = cohorts.load(db, task)
        if record.past.get(child.name, MemberHistory()).spent == move.ticket:
            return messages.pack(CohortView(wanted="nothing"))
        before, cohort = record.model_dump_json(), record.cohort
        member = cohort.seats.get(child.name) if cohort else None
        if (
            cohort
            and member
            and member.entry.ticket == move.ticket
            and child.name in cohort.present
        ):
            view = _in_cohort(db, state, cohort, child.name, move, parts, now)
        else:
            view = _outside(db, state, record, child.name, move, now)
        if record.model_dump_json() != before:
            cohorts.save(db, task, record)
    return messages.pack(view)


def _outside(
    db: Connection, state: TaskState, record: CohortLog, name: str, move: Move, now: float
) -> CohortView:
    if move.join:
        _check_entry(db, state, move.join)
        if len(record.entries.keys() | {name}) > MOST_SITES:
            raise Conflict(f"a cohort holds {MOST_SITES} gateways at most: add a region")
        if move.join.update.sums and move.join.update.sums.since is None:
            slots.clear(db, state, name)
        record.entries[name] = move.join
        if record.deadline is None:
            record.deadline = now + state.task.merge.deadline_s
    entry = record.entries.get(name)
    if entry and entry.ticket == move.ticket:
        if not move.withdraw and entry.update.base.epoch == state.head.epoch:
            return CohortView(wanted="patience", sums=record.past.get(name, MemberHistory()).sums)
        del record.entries[name]
    return CohortView(wanted="join")


def _check_entry(db: Connection, state: TaskState, entry: Entry) -> None:
    if state.progress.finished:
        raise Conflict(f"task {state.name!r} takes no updates: {state.progress.finished}")
    if entry.update.base.epoch != state.head.epoch:
        raise Conflict("the update's base precedes a rollback; train on the latest")
    if selection.merges_regions(db):
        raise Conflict("this aggregator merges regions, and forms no cohort: join a region")
    if entry.update.is_from_region or entry.update.shares or entry.update.population:
        raise Forbidden("only a region's update may speak for other sites")
    spans = len(ring.spans(cohorts.layout(state)))
    if (len(entry.peaks), len(entry.stamps)) != (spans, spans - 1):
        raise BadInput(f"this model needs {spans} peaks and {spans - 1} stamps")
    # The peaks bound what anyone can put in the sum, and clipping goes by the norm.
    if entry.peaks[0] > max(2.01 * entry.norm, ring.LEAST_PEAK):
        raise BadInput("no update of that norm has that peak")
    if state.task.secure.scheme == "masks":
        Masks.check_announced(entry.keys)


def _in_cohort(
    db: Connection,
    state: TaskState,
    cohort: Cohort,
    name: str,
    move: Move,
    parts: Sequence[bytes],
    now: float,
) -> CohortView:
    member, roster, phase = cohort.seats[name], cohort.roster, cohort.phase
    if member.done or phase in ("open", "merge"):
        return CohortView(wanted="patience")
    if phase == "upload" and move.piece == member.pieces:
        _take_piece(db, state, cohort, name, b"".join(parts))
        cohort.deadline = now + cohorts.step_s(state)  # a slow link is not a lost one
    elif phase == "deal" and move.letters is not None:
        _check_letters(
            move.letters, list(roster.members), 2 * primitives.BYTES + primitives.SEAL_BYTES
        )
        cohorts.keep_letters(db, cohort.blob(name, phase), move.letters)
        member.done = True
    elif phase == "reveal" and move.shares is not None:
        _check_letters(move.shares, roster.dealers, primitives.BYTES)
        cohorts.keep_letters(db, cohort.blob(name, phase), move.shares)
        member.done = True
    if member.done or (phase == "reveal" and now >= cohort.deadline):
        return CohortView(wanted="patience")
    if move.piece is not None:
        return CohortView(wanted=phase, pieces=member.pieces)
    dealers = roster.dealers if phase == "reveal" else ()
    letters = {dealer: cohorts.letters(db, cohort.blob(dealer, "deal"))[name] for dealer in dealers}
    return CohortView(
        wanted=phase,
        name=name,
        roster=roster,
        scales=member.scales,
        pieces=member.pieces,
        letters=letters,
    )


def _take_piece(db: Connection, state: TaskState, cohort: Cohort, name: str, data: bytes) -> None:
    member, pieces = cohort.seats[name], cohorts.pieces(state)
    piece = pieces[member.pieces]
    schemes.scheme_for(db, state.task.secure, cohort.roster).check(data, piece.stop - piece.start)
    blobs.put(db, cohort.blob(name, member.pieces), data)
    member.pieces += 1
    member.done = member.pieces == len(pieces)


def _check_letters(letters: dict[str, bytes], names: Sequence[str], size: int) -> None:
    if letters.keys() != set(names) or any(len(letter) != size for letter in letters.values()):
        raise BadInput(f"this step needs {size} bytes for each of {len(names)} members")
