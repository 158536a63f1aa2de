"""Ways to train among unlike sites, one a file."""

from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.training.methods.adversarial import Adversarial
from spanwise_edge.learning.training.methods.fedprox import FedProx
from spanwise_edge.learning.training.methods.logit_adjustment import LogitAdjustment
from spanwise_edge.learning.training.methods.maml import Maml
from spanwise_edge.learning.training.methods.method import Method
from spanwise_edge.learning.training.methods.mmd import Mmd
from spanwise_edge.learning.training.methods.scaffold import Scaffold


def methods_of(task: Task) -> list[type[Method]]:
    """Return the task's methods, in the order in which they act on a gradient."""
    settings = task.method
    wanted: dict[type[Method], object] = {
        LogitAdjustment: settings.adjust_logits,
        Mmd: settings.align == "mmd",
        Adversarial: settings.align == "adversarial",
        Maml: settings.meta_lr,
        Scaffold: settings.scaffold,
        FedProx: settings.proximal,
    }
    return [method for method, is_on in wanted.items() if is_on]
