"""Each command's handler. It takes the parsed options, and returns what to show."""

from argparse import Namespace
from collections.abc import Callable

from flows.cli import checking, federated, lifecycle, serving, setup, training
from flows.results import Result

HANDLERS: dict[str, Callable[[Namespace], Result | None]] = {
    "demo": setup.demo,
    "example": setup.example,
    "init": setup.init,
    "deployments": setup.deployments,
    "validate": checking.validate,
    "evaluate": checking.evaluate,
    "monitor": checking.monitor,
    "report": checking.report,
    "run": training.run,
    "backfill": training.backfill,
    "onboard": training.onboard,
    "predict": serving.predict,
    "weights": serving.weights,
    "up": serving.up,
    "status": lifecycle.status,
    "promote": lifecycle.promote,
    "rollback": lifecycle.rollback,
    "retire": lifecycle.retire,
    "prune": lifecycle.prune,
    "federate fit": federated.fit,
    "federate summarise": federated.summarise,
    "federate correct": federated.correct,
    "federate combine": federated.combine,
    "federate status": federated.status,
    "federate show": federated.show,
}
