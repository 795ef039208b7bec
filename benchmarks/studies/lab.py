"""Runs evaluations for a study, in this process."""

import csv
import json
import math
import tempfile
from pathlib import Path
from unittest.mock import patch

from greenfly.datasets.files import Folder
from greenfly.datasets.manifest import make_manifest
from greenfly.schemas.evaluation_requests import resolve_evaluation
from greenfly.settings import Settings
from greenfly_evaluation import summary
from greenfly_evaluation.local import evaluate_locally
from greenfly_evaluation.rows import Evaluation
from greenfly_models.cache import ModelCache


class Lab:
    def __init__(self, scale):
        self.scale, self._models = scale, ModelCache(Settings())

    def count(self, usual, published):
        """At scale 1, what two CPU cores can do; a large scale stops at the published size."""
        return min(math.ceil(usual * self.scale), published)

    def evaluate(self, folder, model, count, attack, **fields):
        """One attack's summary, and its lines of images.csv."""
        fields |= {"model": model, "attacks": json.dumps([attack]), "limit": count}
        description, dataset = self._models.describe(model), Folder(folder)
        request = resolve_evaluation(fields, lambda _: description, max_gradients=10**9)
        evaluation = Evaluation(request, description, dataset, make_manifest(dataset, description, request))
        # Drawing a report would take longer than most runs of a grid search.
        with tempfile.TemporaryDirectory() as output, patch.object(summary, "render_report", lambda *_: ""):
            result = evaluate_locally(self._models.get, evaluation, Path(output))
            with Path(output, "images.csv").open(encoding="utf-8-sig", newline="") as file:
                return result.attacks[0], list(csv.DictReader(file))
