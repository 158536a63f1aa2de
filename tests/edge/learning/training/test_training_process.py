import sys

from spanwise.federation import task_store
from spanwise.node.store import state
from spanwise_edge.learning.training.process import PROBLEMS, TrainingProcess
from spanwise_edge.schema import open_database
from support.fleet import tensor_task


def test_a_training_process_that_is_killed_shows_as_each_tasks_problem(tmp_path):
    database = open_database(None)
    task = tensor_task(model={"kind": "vibration", "labels": ["sound", "cracked"]})
    with database.write() as db:
        task_store.define(
            db, task_store.TaskState(task_store.Definition(task=task), task_store.TaskProgress())
        )
    training = TrainingProcess("a", database, tmp_path, 1, lambda: None)
    training._command = [sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"]
    training._supervise()
    with database.read() as db:
        assert "memory" in state.get(db, PROBLEMS)["t"]
