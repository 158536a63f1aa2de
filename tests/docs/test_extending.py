"""The manual's new kind of model needs only its settings, its class and one entry in the table."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/extending.md"

ADD_TO_THE_TABLE = """
from pathlib import Path
from spanwise.federation.tasks import model
source = Path(model.__file__).read_text().replace("_Kinds = ", "_Kinds = LevelModel | ")
model.LevelModel = LevelModel
exec(source, vars(model))
"""

FEDERATE = """
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.predictor import Predictor
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import Learner
from spanwise_lab.experiment.fleet import Fleet
from spanwise_lab.experiment.study import FixedSource

task = Task(name="t", model={"kind": "levels", "labels": labels}, training={"min_interval_s": 0})
fleet = Fleet(task, first_model(task), ["a", "b"], regions=1)
for site, own in zip(fleet.gateways, (cases[:20], cases[20:])):
    site.work = Learner(site.name, site.database, fleet.clock, FixedSource(own)).step
for _ in range(3):
    fleet.round()
predictor = Predictor(fleet.latest().to_bytes())
print(*(predictor.predict(simulated(label, 100)).label for label in labels))
"""


def test_a_fleet_trains_the_new_kind_and_its_model_file_predicts():
    settings, kind, trial = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[:3]
    program = settings + ADD_TO_THE_TABLE + kind + trial + FEDERATE
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout.split() == ["sound", "knocking"], ran.stderr
