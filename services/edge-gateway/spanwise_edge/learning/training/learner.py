"""One task at one gateway: it votes on candidates, chooses what to serve, and trains."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from pydantic import BaseModel

from spanwise.federation import payload, task_store, versions
from spanwise.federation.layout import MEAN, Tensors
from spanwise.federation.model_file import ModelFile
from spanwise.federation.sums import FEWEST_RECORDINGS
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import Base
from spanwise.federation.uplink.outbox import Outbox
from spanwise.federation.uplink.sending import seed_blob
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Clock, Connection, Database
from spanwise_edge.learning.models.examples import Case, CaseSource, Examples, RowCache
from spanwise_edge.learning.models.kind import METHOD, Baselines, of_network
from spanwise_edge.learning.models.kinds import network_of
from spanwise_edge.learning.models.network import HEAD
from spanwise_edge.learning.training import admission, disclosure, local_round, notes, voting
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.private_sums import PrivateSums
from spanwise_edge.learning.training.selection import Serving
from spanwise_edge.learning.training.sharing import Sharing
from spanwise_edge.learning.training.site_model import Preparer, SiteModel, is_personal
from spanwise_edge.learning.training.site_sums import SiteSums

_MOST_ROUNDS_AHEAD = 200
_LEAST_DELAY_S = 10.0
"""An update that has waited this long is held up by the link, and not just about to leave."""
_LOOK_EVERY_S = 10.0
"""How often labels that stream in are listed, between the rounds of a task with gradients."""
_NO_EXAMPLES = (
    "none of its labelled data suits the model, as when it is shorter than a window: see its log"
)
_NO_REFERENCE = (
    "a structure here is not assessed until its baseline is learned: if that is done, and its raw "
    "data is gone, start a new baseline or label some healthy data"
)


class TrainingContext:
    """A task's kind, network and embedded rows. The sites of an experiment share one."""

    def __init__(
        self, model: ModelFile, data_changes: bool = True, rows: RowCache | None = None
    ) -> None:
        self.model = model.description.model
        self.kind, self.network = network_of(model)
        self.preparer = Preparer(self.kind, self.network, rows)
        self.data_changes = data_changes
        self.start = self.network.changing()
        """The tensors from which a personal head, and a model trained alone, begin."""


class _Memory(BaseModel):
    """What a learner has done, kept across restarts."""

    base: Base | None = None
    revision: int | None = None
    rounds: int = 0
    """The rounds of training since `base`."""
    trained_at: float | None = None
    next_number: int = 0
    """The next round's place in the learning rate's schedule, by this site's own count."""
    voted: Base | None = None
    voted_revision: int | None = None


class Learner:
    """One task's learner at one gateway. Unless it `serves`, it chooses no model to serve."""

    def __init__(
        self,
        name: str,
        database: Database,
        clock: Clock,
        source: CaseSource,
        context: TrainingContext | None = None,
        sharing: Sharing | None = None,
        serves: bool = True,
        recent: Callable[[], Sequence[Case]] = tuple,
        baselines: Callable[[], Baselines] = dict,
    ) -> None:
        """`recent` gives the site's latest data that nobody has called faulty."""
        self._recent = recent
        self._baselines = baselines
        self._name = name
        self._database = database
        self._clock = clock
        self._source = source
        self._context = context
        self._sharing = sharing or Sharing(database)
        self._serves = serves
        self._site_model: SiteModel | None = None
        self._revision: int | None = None
        self._seeded = False
        self._seen: tuple[int, Base | None] | None = None
        self._looked_at = -math.inf
        self._offered: tuple[int | None, bool] | None = None
        self._has_enough = False

    def step(self, state: TaskState) -> float:
        """Do all that is due. Returns the seconds until waiting alone could make more due."""
        if state.progress.head is None:
            self._seed(state)
            return math.inf
        with self._database.read() as db:
            memory = _Memory(**stored.get(db, f"learner/{state.name}", {}))
        progress, wait_s = state.progress, self._wait_s(state, memory)
        # A batch of labels goes on voting until the sums of the next can leave.
        may_renew = wait_s == 0 or not state.task.model.is_solved
        if may_renew and self._sharing.renew(state, self._source):
            self._site_model = None
        with self._database.read() as db:
            obstacle = self._sharing.obstacle(db, state)
        # New labels can stream in all day, so they are read only when they can be used.
        site_model = self._load(state, refresh=wait_s == 0 or self._look_at_new_labels(state))
        self._declare_idle(state, bool(obstacle) or not self._has_enough)
        # New labels may hold the evidence that was lacking. A private vote is paid for, though.
        has_more = memory.voted_revision != self._revision and not state.task.privacy.epsilon
        if progress.candidate and (progress.candidate != memory.voted or has_more):
            self._vote(state, site_model, memory)
        if self._serves and progress.stable:
            self._serve(state, site_model, progress.stable)
        is_wanted = progress.invited and not progress.finished and not progress.idle
        if is_wanted and state.task.model.is_solved:
            self._send_sums(state, site_model, memory, only_urgent=wait_s > 0)
            return wait_s or math.inf
        if not is_wanted or not self._has_work(state, memory):
            return wait_s or math.inf
        if wait_s == 0:
            self._train(state, site_model, memory)
        return wait_s

    def head(self, state: TaskState) -> Tensors:
        """Return this site's personal head, if the task has them."""
        if not is_personal(state.task, HEAD):
            return {}
        return {name: values for name, values in self._kept(state).items() if name.startswith(HEAD)}

    def _tensors(self, state: TaskState, version: Base) -> Tensors:
        with self._database.read() as db:
            shared = versions.tensors(db, state, version)
        return self.head(state) | of_network(shared)

    def _site_sums(self, state: TaskState) -> SiteSums:
        sender = PrivateSums if state.task.privacy.epsilon else SiteSums
        return sender(self._database, self._sharing, state.name)

    def _look_at_new_labels(self, state: TaskState) -> bool:
        """Note any that are of an unknown class, and return whether they must be read at once."""
        task, now = state.task, self._clock()
        seen = self._source.revision(), state.progress.candidate
        is_due = task.model.is_solved or abs(now - self._looked_at) >= _LOOK_EVERY_S
        if seen == self._seen or seen[0] == self._revision or not is_due:
            return False
        self._seen, self._looked_at, cases = seen, now, self._source.cases()
        with self._database.write() as db:
            notes.change(db, state.name, unknown_labels=_unknown_labels(state, cases))
        if state.progress.candidate and not (state.progress.stable or task.privacy.epsilon):
            return True  # they may be the evidence that the first stable version waits for
        return task.model.is_solved and self._site_sums(state).could_be_urgent(state, cases)

    def _send_sums(
        self, state: TaskState, site_model: SiteModel, memory: _Memory, only_urgent: bool
    ) -> None:
        sums = self._site_sums(state)
        if self._offered != (self._revision, only_urgent):
            if sums.release(state, site_model, only_urgent):
                memory.rounds, memory.trained_at = 1, self._clock()
                with self._database.write() as db:
                    _remember(db, state, memory)
            self._offered = self._revision, only_urgent
        sums.resend(state)

    def _has_work(self, state: TaskState, memory: _Memory) -> bool:
        with self._database.read() as db:
            outbox = Outbox(db, state).state
        if state.head != memory.base or outbox.lost:
            return True
        if state.task.privacy.epsilon:  # more rounds would spend budget, and show when labels came
            return False
        if self._revision != memory.revision:
            return True
        # A site that cannot deliver keeps in step with the rounds that it misses.
        waited_s = abs(self._clock() - (memory.trained_at or 0.0))
        if not 0 < memory.rounds < _MOST_ROUNDS_AHEAD or waited_s < _LEAST_DELAY_S:
            return False
        return outbox.waiting is not None and state.task.merge.algorithm.keeps_slots

    def _wait_s(self, state: TaskState, memory: _Memory) -> float:
        if memory.trained_at is None or not memory.rounds:
            return 0.0
        elapsed_s = self._clock() - memory.trained_at
        # A clock that has jumped back must not stop training until it catches up.
        return max(0.0, state.task.training.min_interval_s - elapsed_s) if elapsed_s >= 0 else 0.0

    def _seed(self, state: TaskState) -> None:
        if not self._seeded and self._source.cases():
            model = first_model(state.task).to_bytes()
            with self._database.write() as db:
                blobs.put(db, seed_blob(state.name), model)
            self._seeded = True

    def _open(self, state: TaskState) -> TrainingContext:
        if self._context is None or self._context.model != state.task.model:
            with self._database.read() as db:
                model = versions.model_file(db, state, state.head)
            self._context = TrainingContext(model)
        return self._context

    def _load(self, state: TaskState, refresh: bool) -> SiteModel:
        context, revision = self._open(state), self._source.revision()
        if (
            self._site_model
            and self._site_model.task == state.task
            and (revision == self._revision or not refresh)
        ):
            return self._site_model
        cases, baselines = self._source.cases(), self._baselines()
        if context.data_changes:
            context.preparer.keep_only(cases, baselines)
        assessed = baselines.keys() & set(state.task.structures or baselines)
        lacking = None if all(map(context.kind.can_assess, assessed)) else _NO_REFERENCE
        self._site_model = None  # frees the old examples before the new are joined
        data = self._sharing.site_data(state.task, context.preparer, cases)
        self._site_model = SiteModel(self._name, state.task, context.kind, context.network, data)
        self._revision, self._offered = revision, None
        too_few = self._too_few(state, self._site_model) if cases else None
        self._has_enough = not too_few and (len(data.train) > 0 or self._has_sums(state))
        with self._database.write() as db:
            notes.change(
                db,
                state.name,
                too_few=too_few,
                unknown_labels=_unknown_labels(state, cases),
                scarce_labels=None if too_few else _scarce_labels(self._site_model),
                no_reference=lacking,
            )
        return self._site_model

    def _has_sums(self, state: TaskState) -> bool:
        is_solved, site_model = state.task.model.is_solved, self._site_model
        return is_solved and site_model is not None and self._site_sums(state).has_any(site_model)

    def _too_few(self, state: TaskState, site_model: SiteModel) -> str | None:
        """Return why the site's labels are too few to share, if they are."""
        data, privacy = site_model.data, state.task.privacy
        if self._has_sums(state):
            return None
        if not len(data.train):
            return None if len(data.held_out) else _NO_EXAMPLES
        if privacy.by_record:
            units = set(self._sharing.shareable(site_model).data.train.groups)
            if len(units) < privacy.fewest_units:
                return f"it keeps its budget until it has {privacy.fewest_text}"
        waiting = admission.waiting_labels(site_model)
        if waiting and len(waiting) == len(site_model.recordings_by_class()):
            return f"it needs {FEWEST_RECORDINGS} labelled recordings of a class to train on"
        is_few = len(set(data.recordings)) < FEWEST_RECORDINGS
        if is_few and (admission.applies(site_model) or MEAN in state.layout.shapes):
            return f"it needs {FEWEST_RECORDINGS} labelled recordings to train on"
        return None

    def _declare_idle(self, state: TaskState, idle: bool) -> None:
        if idle != state.progress.idle:
            state.progress.idle = idle
            with self._database.write() as db:
                current = task_store.lock(db, state.name)
                current.progress.idle = idle
                task_store.save(db, current)

    def _vote(self, state: TaskState, site_model: SiteModel, memory: _Memory) -> None:
        tensors = partial(self._tensors, state)
        vote = voting.vote_on(self._database, state, site_model, tensors)
        gain = self._sharing.gain(site_model, state.progress, tensors)
        memory.voted, memory.voted_revision = vote.version, self._revision
        with self._database.write() as db:
            self._sharing.vote(db, state, vote, gain)
            _remember(db, state, memory)

    def _serve(self, state: TaskState, site_model: SiteModel, stable: Base) -> None:
        serving = Serving(self._database, self._open(state).start, self._clock())
        if serving.is_due(state, self._revision):
            version, recent = self._tensors(state, stable), partial(self._recent_examples, state)
            serving.consider(state, site_model, version, self._revision, recent)

    def _recent_examples(self, state: TaskState) -> list[Examples]:
        """Return the recent data of each structure that the task assesses."""
        cases, preparer = self._recent(), self._open(state).preparer
        return [
            Examples.join(preparer.prepare([c for c in cases if c.structure == structure]))
            for structure in state.task.structures or {case.structure for case in cases}
        ]

    def _kept(self, state: TaskState) -> Tensors:
        """What the last round left, unless a rollback has come since."""
        with self._database.read() as db:
            kept = blobs.read(db, f"local/{state.name}")
        if kept and payload.read_header(Base, kept).epoch == state.head.epoch:
            return payload.read_tensors(kept)
        return self._open(state).start

    def _train(self, state: TaskState, site_model: SiteModel, memory: _Memory) -> None:
        """With no new base, as when the link is down, training goes on from where it had got to."""
        base, layout = state.head, state.layout
        done = memory.rounds if base == memory.base else 0
        with self._database.read() as db:
            start = versions.vector(db, state.name, base.hash)
        if len(start) != layout.size:  # the task has gained a class, and its new base is on its way
            return
        kept = {
            name: values
            for name, values in self._kept(state).items()
            if done or name.startswith(METHOD) or is_personal(state.task, name)
        }
        number = state.progress.rounds + done
        # Where every arrival may be a merge, the fleet's count runs far ahead of any site's.
        if not state.task.is_synchronous:
            number = min(number, memory.next_number)
        site_model = self._sharing.shareable(site_model)
        trained = local_round.train(site_model, self._sharing, layout.split(start), kept, number)
        update, vector = local_round.update_of(site_model, layout, base, start, trained, done + 1)
        memory.base, memory.revision = base, self._revision
        memory.rounds, memory.trained_at = update.rounds, self._clock()
        memory.next_number = number + bool(update.rounds)
        with self._database.write() as db:
            _remember(db, state, memory)
            disclosure.withhold_small_change(db, state, set(site_model.data.recordings), vector)
            blobs.put(db, f"local/{state.name}", payload.pack(base, trained.kept))
            self._sharing.send(db, task_store.lock(db, state.name), update, vector)


def _unknown_labels(state: TaskState, cases: Sequence[Case]) -> str | None:
    labels = getattr(state.task.model, "labels", None)
    if not labels or all(case.label in labels for case in cases):
        return None
    return (
        "labels of a class that the task lacks go unused: correct them, or add it to model.labels"
    )


def _scarce_labels(site_model: SiteModel) -> str | None:
    if not (waiting := admission.waiting_labels(site_model)):
        return None
    return (
        f"the fleet learns nothing of {', '.join(waiting[:4])[:150]} from this site, since a class "
        f"needs {FEWEST_RECORDINGS} labelled recordings to train on"
    )


def _remember(db: Connection, state: TaskState, memory: _Memory) -> None:
    stored.put(db, f"learner/{state.name}", memory.model_dump())
