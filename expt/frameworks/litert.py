"""LiteRT, once TensorFlow Lite, which runs the `.tflite` files of `workload=model`."""

import importlib
import importlib.util
import re

from expt.config.schema import Config
from expt.errors import BadKey
from expt.frameworks.base import Framework


class LiteRt(Framework):
    """It takes its settings as arguments, which the workload passes and observes."""

    name, title = "litert", "LiteRT"
    library = re.compile(r"/ai_edge_litert/")
    pool_name = ""
    trace_files = "litert_profile_*.json"
    fills_cpus = False

    def variables(self, config: Config) -> dict[str, str]:
        if config.placement.asked_gpus and not config.workload.program():
            raise BadKey("placement.gpus_per_rank", "a .tflite file runs on CPUs only. Use 0.")
        return super().variables(config)

    def preload(self) -> None:
        """Without LiteRT's own package, ranks use the interpreter that TensorFlow has."""
        is_installed = importlib.util.find_spec("ai_edge_litert")
        importlib.import_module("numpy" if is_installed else "tensorflow")


FRAMEWORK = LiteRt()
