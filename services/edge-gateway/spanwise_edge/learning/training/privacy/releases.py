"""The examples, updates and votes of a site, as differential privacy arranges and releases them."""

import hmac
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation import noise
from spanwise.federation.layout import Tensors
from spanwise.federation.report_types import Vote
from spanwise.federation.task_store import TaskHeads, TaskState
from spanwise.federation.tasks.privacy import VOTES_SHARE
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import Base, Update
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection, Database
from spanwise_edge.learning.models.classification import Classification
from spanwise_edge.learning.models.examples import Case, Examples, SiteData
from spanwise_edge.learning.training.privacy import ledger as ledgers
from spanwise_edge.learning.training.privacy.accountant import accountant
from spanwise_edge.learning.training.privacy.batches import unit_of
from spanwise_edge.learning.training.privacy.descent import PrivateDescent
from spanwise_edge.learning.training.privacy.ledger import Ledger
from spanwise_edge.learning.training.site_model import Preparer, SiteModel

Gain = tuple[float, ...]
"""How many more units a candidate gets right, in spreads of a vote's noise: one figure against
`stable`, or else two against chance, on normal data and on faults."""

_BENEFIT_OF_DOUBT = 1.0
"""In spreads of a vote's noise. Solved versions are few and much alike, so without it a coin toss
would keep out one that holds more data, until the next batch of labels."""


def site_data(
    database: Database, task: Task, preparer: Preparer, cases: Sequence[Case]
) -> SiteData:
    """Split the cases into training and held-out examples, whose `groups` number the units.

    Each group tosses its own secret coin to be held out: taking every tenth would let one file move
    others across. For the same reason no case is dropped to make room for a newer one.
    """
    holds_out = _held_out_test(database, task)
    sides: tuple[list, list] = ([], [])
    first_groups: dict[str, str] = {}
    for case, rows in preparer.prepare(cases):
        unit = unit_of(task.privacy, case)
        group = first_groups.setdefault(unit, case.group)  # a file is never on both sides
        sides[holds_out(group)].append((replace(case, group=unit), rows))
    train, held = ([case.group for case, _ in side] for side in sides)
    return SiteData(Examples.join(sides[False]), Examples.join(sides[True]), units=(train, held))


def _held_out_test(database: Database, task: Task) -> Callable[[str], bool]:
    """Its odds are fixed at the first toss: a group that changed sides would be paid for twice."""
    name = f"privacy/held_out/{task.name}"
    with database.write() as db:
        if stored.get(db, name) is None:
            stored.put(db, name, [secrets.token_hex(32), task.training.held_out])
        key, share = stored.get(db, name)
    return lambda group: (
        int.from_bytes(hmac.digest(key.encode(), group.encode(), "sha256")) < share * 2**256
    )


def update(
    db: Connection, state: TaskState, base: Base, vector: np.ndarray, descent: PrivateDescent | None
) -> tuple[Update, np.ndarray]:
    """Charge for an update and return it as it may leave. Its header holds only what is set
    here."""
    ledger, privacy = ledgers.load(db, state), state.task.privacy
    if state.layout.size > state.layout.trained:
        raise BadInput("the model has statistics tensors, which privacy.epsilon cannot release")
    step = vector.copy()
    if privacy.by_record:
        assert descent is not None, "a record-level update comes only from DP-SGD"
        ledger.size = descent.size
        header = Update(base=base, weight=descent.weight)
    else:
        spread = privacy.site_sensitivity * accountant(privacy).noise(ledger.next_share)
        _clip(step, privacy.site_sensitivity / 2)
        if not privacy.trusts_aggregator:
            step[:] = step + spread * noise.gaussian(len(step))
        header = Update(base=base, weight=1, noise=spread * privacy.trusts_aggregator)
    ledger.charge_update(privacy.schedule == "adaptive" and _agrees(db, state.name, step))
    record_spending(db, state, ledger)
    return header, step


def gain(
    site_model: SiteModel, ledger: Ledger, heads: TaskHeads, tensors: Callable[[Base], Tensors]
) -> Gain:
    """Return the candidate's gain over `stable`, or over chance if there is none yet.

    Held-out units are too few to be heard over that noise, so those trained on count too, for less.
    """
    privacy, share = site_model.task.privacy, 1 / ledger.most_votes
    sides = (
        (site_model.data.held_out, accountant(privacy, sampled=False).noise(share)),
        (site_model.data.train, accountant(privacy).noise(share * VOTES_SHARE)),
    )
    assert heads.candidate is not None
    new, old = tensors(heads.candidate), tensors(heads.stable) if heads.stable else None
    gained = np.zeros(1 if old else 2)
    for examples, noised in sides:
        gained += _gained(site_model, new, old, examples) / noised if len(examples) else 0
    return tuple(gained.tolist())


def vote(db: Connection, state: TaskState, version: Base, gained: Gain) -> Vote:
    """Return a noised vote. A site with no data votes too, since abstaining would say so."""
    ledger = ledgers.load(db, state)
    if not state.task.privacy.by_record or not ledger.may_vote:
        return Vote(version=version, no_worse=None)
    ledger.votes += 1
    record_spending(db, state, ledger)
    noised = (gained + noise.gaussian(len(gained))).tolist()
    margins = None if len(noised) == 1 else (noised[0], noised[1])
    least = -_BENEFIT_OF_DOUBT if ledger.is_solved and not margins else 0
    return Vote(version=version, no_worse=sum(noised) > least, margins=margins)


def _gained(
    site_model: SiteModel, new: Tensors, old: Tensors | None, examples: Examples
) -> np.ndarray:
    """Each unit's cases share one vote, so a unit moves the result by a length of 1 at most."""
    kind = site_model.kind
    assert isinstance(kind, Classification)
    units = examples.groups[np.unique(examples.cases, return_index=True)[1]]
    shares, (said, truth) = 1 / np.bincount(units)[units], site_model.answers(new, examples)
    if old:
        was_right = site_model.answers(old, examples)[0] == truth
        return np.array([shares[said == truth].sum() - shares[was_right].sum()])
    normal = 0 if kind.normal is None else kind.labels.index(kind.normal)
    signs = np.where((said == normal) == (truth == normal), shares, -shares)
    return np.array([signs[truth == normal].sum(), signs[truth != normal].sum()])


def record_spending(db: Connection, state: TaskState, ledger: Ledger) -> None:
    terms, trained, voted = ledger.terms, ledger.spent, 0.0
    if terms.by_record:
        voted = ledger.votes / ledger.most_votes
        trained = (1 - VOTES_SHARE) * ledger.spent + VOTES_SHARE * voted
    ledger.epsilon = max(
        ledger.epsilon,
        accountant(terms).epsilon(trained),
        accountant(terms, sampled=False).epsilon(voted),
    )
    ledgers.save(db, state.name, ledger)


def _clip(step: np.ndarray, longest: float) -> None:
    length = float(np.linalg.norm(step.astype(np.float64)))
    if not np.isfinite(length):  # refusing to send would itself be a release
        step[:] = 0
    elif length > longest * (1 - 1e-6):
        step *= longest * (1 - 1e-6) / length


def _agrees(db: Connection, task: str, step: np.ndarray) -> bool:
    """Whether it points the way of the last one, by more than two spreads of chance."""
    name = f"privacy/last/{task}"
    last = blobs.floats(db, name)
    blobs.put(db, name, step)
    if not last.size:
        return True
    return bool(last @ step > 2 * np.linalg.norm(last) * np.linalg.norm(step) / len(step) ** 0.5)
