"""Moosavi-Dezfooli, Fawzi and Frossard, "DeepFool: A Simple and Accurate Method to Fool Deep Neural Networks"."""

import torch

from greenfly.parameters import LEVELS, Deepfool
from greenfly_attacks.finish import finish
from greenfly_attacks.geometry import dot, length, nonzero, unit
from greenfly_attacks.passes import SEARCH_MARGIN
from greenfly_attacks.problem import Problem, Search


def deepfool(problem: Problem, parameters: Deepfool) -> Search:
    goal, active, images = problem.goal, problem.open, problem.originals
    count = 1 if goal.targeted else min(parameters.candidates, problem.logits.shape[1]) - 1
    candidates = goal.rivals(problem.logits).topk(count).indices
    travelled = torch.zeros_like(images)

    for step in range(parameters.steps + 1):
        now = problem.forward(images, active, differentiable=step < parameters.steps)
        active = active & ~(now.margin > 0)
        if step == parameters.steps or problem.all_done(active):
            break
        if goal.targeted:  # The boundary in the way is the one with the class that leads now.
            candidates = goal.rivals(now.logits).argmax(1, keepdim=True)
        nearest, move = torch.full_like(now.margin, torch.inf), torch.zeros_like(images)
        for index in range(count):
            weights = goal.towards(now.logits, candidates[:, index, None])
            gradient = now.gradient(weights, active, more=index < count - 1)
            direction = unit(gradient) if parameters.norm == "l2" else gradient.sign()
            distance = (SEARCH_MARGIN - dot(weights, now.logits)).abs() / nonzero(dot(gradient, direction))
            if problem.may_hold(distance < nearest):
                move = torch.where(distance < nearest, direction, move)
            nearest = nearest.minimum(distance)
        # A nearly flat model would otherwise send the step to infinity.
        travelled += move * nearest.minimum(LEVELS * length(move, "l1"))
        images = problem.clip((1 + parameters.overshoot) * travelled)
        yield step + 1, parameters.steps
    del now
    return (yield from finish(problem, images, problem.open & ~active, parameters.norm, parameters.steps))
