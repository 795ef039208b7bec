"""Moosavi-Dezfooli, Fawzi and Frossard, "DeepFool: A Simple and Accurate Method to Fool Deep Neural Networks"."""

import torch

from greenfly.schemas.parameters import LEVELS, Deepfool
from greenfly_attacks.search.goal import SEARCH_MARGIN
from greenfly_attacks.search.state import Search, Unrounded
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.geometry import dot, row_norm, safe_divisor, unit


def deepfool(search: Search, parameters: Deepfool) -> Steps[Unrounded]:
    goal, active, images = search.goal, search.needs_attack, search.originals
    count = 1 if goal.targeted else min(parameters.candidates, search.logits.shape[1]) - 1
    candidates = goal.rivals(search.logits).topk(count).indices
    travelled = torch.zeros_like(images)

    for step in range(parameters.steps + 1):
        now = search.forward(images, active, differentiable=step < parameters.steps)
        active = active & ~(now.margin > 0)
        if step == parameters.steps or search.masks.all_done(active):
            break
        if goal.targeted:  # The boundary in the way is the one with the class that leads now.
            candidates = goal.rivals(now.logits).argmax(1, keepdim=True)
        nearest, move = torch.full_like(now.margin, torch.inf), torch.zeros_like(images)
        for index in range(count):
            weights = goal.towards(now.logits, candidates[:, index, None])
            gradient = now.gradient(weights, active, retain_graph=index < count - 1)
            direction = unit(gradient) if parameters.norm == "l2" else gradient.sign()
            distance = (SEARCH_MARGIN - dot(weights, now.logits)).abs() / safe_divisor(dot(gradient, direction))
            if search.masks.maybe_any(distance < nearest):
                move = torch.where(distance < nearest, direction, move)
            nearest = nearest.minimum(distance)
        # A nearly flat model would otherwise send the step to infinity.
        travelled += move * nearest.minimum(LEVELS * row_norm(move, "l1"))
        images = search.batch.clip((1 + parameters.overshoot) * travelled)
        yield step + 1, parameters.steps
    return Unrounded(images, search.needs_attack & ~active)
