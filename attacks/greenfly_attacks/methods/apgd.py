"""Auto-PGD: Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
Parameter-free Attacks"."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from greenfly.schemas.parameters import Apgd
from greenfly_attacks.search.early_stop import EarlyStop
from greenfly_attacks.search.goal import Goal
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.balls import Ball, ball_of
from greenfly_attacks.threats.geometry import dot, safe_divisor

_MOMENTUM = 0.25
_RISING_SHARE = 0.75  # Of the steps between two checkpoints, for the step size to stay as it is.

Loss = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From the logits to the N×1 value to raise, and its derivative up to a positive factor."""


def apgd(search: Search, parameters: Apgd) -> Steps[Tensor]:
    early_stop = EarlyStop(search, ball := ball_of(search.batch, parameters), search.needs_attack)
    losses = losses_of(search, parameters.loss, parameters.candidates) * parameters.restarts
    for run, loss in enumerate(losses):
        for step in ascend(search, ball, early_stop, loss, run, parameters.steps, parameters.stop_early):
            yield run * parameters.steps + step, len(losses) * parameters.steps
    return early_stop.result()


def losses_of(search: Search, name: str, candidates: int) -> list[Loss]:
    """Returns a loss for each run. Untargeted, DLR aims at each of the top wrong classes in turn."""
    goal = search.goal
    if name == "ce":
        return [partial(cross_entropy, goal)]
    if goal.targeted:
        return [partial(logit_ratio, goal, None)]
    rivals = goal.rivals(search.logits).topk(min(candidates, search.logits.shape[1]) - 1).indices
    return [partial(logit_ratio, goal, rival) for rival in rivals.split(1, 1)]


def cross_entropy(goal: Goal, logits: Tensor) -> tuple[Tensor, Tensor]:
    return goal.log_odds(logits), goal.cross_entropy_weights(logits)


def logit_ratio(goal: Goal, rival: Tensor | None, logits: Tensor) -> tuple[Tensor, Tensor]:
    """The margin divided by the spread of the top four logits. With fewer classes, it is the plain margin."""
    weights = goal.margin_weights(logits) if rival is None else goal.towards(logits, rival)
    margin = dot(weights, logits)
    if logits.shape[1] < 4:
        return margin, weights
    first, _, third, fourth = logits.topk(4).indices.split(1, 1)
    spreading = torch.zeros_like(logits).scatter_(1, first, 1).scatter_(1, third, -0.5).scatter_(1, fourth, -0.5)
    ratio = (margin / safe_divisor(dot(spreading, logits))).clamp(-1e6, 1e6)
    return ratio, weights - ratio * spreading


def ascend(
    search: Search,
    ball: Ball,
    early_stop: EarlyStop,
    loss: Loss,
    run: int,
    steps: int,
    stop_early: bool = True,
    among: Tensor | bool = True,
) -> Iterator[int]:
    """Makes one run from a random start, on the images `among` the batch that are not fooled yet."""
    active, checkpoints = early_stop.unfooled & among, _checkpoints(steps)
    if not active.any():
        return
    images = previous = best_images = ball.random_point(run)
    best_direction, step_size = torch.zeros_like(images), search.batch.per_image(2 * ball.radius)
    last_value = best_value = checked_value = torch.full_like(step_size, -torch.inf)
    rises, halved = torch.zeros_like(step_size), torch.ones_like(active)

    for step in range(steps + 1):
        now = search.forward(images, active, step < steps, low_precision=ball.allows_low_precision(step / steps))
        value, weights = loss(now.logits)
        early_stop.note(images, now, step if stop_early else None)
        active = early_stop.unfooled & among
        if step == steps or early_stop.settled_among(among):
            early_stop.check()
            return
        direction = ball.steepest(now.gradient(weights, active))
        better = value > best_value
        if search.masks.maybe_any(better):
            best_images = torch.where(better, images, best_images)
            best_direction = torch.where(better, direction, best_direction)
        rises, last_value, best_value = rises + (value > last_value) * min(step, 1), value, best_value.maximum(value)

        if step in checkpoints:
            halved = (rises < _RISING_SHARE * checkpoints[step]) | (~halved & (best_value <= checked_value))
            rises, checked_value = torch.zeros_like(rises), best_value
            step_size = torch.where(halved, step_size / 2, step_size)
            images, direction = torch.where(halved, best_images, images), torch.where(halved, best_direction, direction)
        ahead = ball.project(torch.addcmul(images, direction, step_size))
        if step:
            ahead = ball.project(ahead.lerp_(2 * images - previous, _MOMENTUM))
        previous, images = images, ahead
        yield step + 1


def _checkpoints(steps: int) -> dict[int, int]:
    """Maps each checkpoint to the gap before it: 22% of the steps at first, then 3% less each time, down to 6%."""
    found, step, gap = {}, 0, max(int(0.22 * steps), 1)
    while (step := step + gap) < steps:
        found[step] = gap
        gap = max(gap - max(int(0.03 * steps), 1), int(0.06 * steps), 1)
    return found
