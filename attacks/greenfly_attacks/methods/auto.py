"""The worst case over four attacks, after Croce and Hein's AutoAttack. docs/attacks.md explains the choices.

Every image gets a few short runs. Longer ones go only to the images, and the rival classes, that came near falling.
"""

import math
from collections.abc import Generator, Iterator
from functools import partial
from itertools import count

import torch
from torch import Tensor

from greenfly.schemas.parameters import Auto, Lattice, Square
from greenfly_attacks.methods.apgd import Loss, ascend, cross_entropy, logit_ratio
from greenfly_attacks.methods.lattice import lattice
from greenfly_attacks.methods.square import probe
from greenfly_attacks.search.early_stop import EarlyStop
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.balls import Ball, ball_of
from greenfly_attacks.threats.geometry import cosine_schedule, dot, headroom, unit

# A reach is the way still to go that a run may hope to cover, as a multiple of the way that the image has come.
_RIVALS_FOR_ALL, _REACH_OF_OTHER_RIVALS = 4, 0.5
_SECOND_RUNS = (0.5, 0.35, 0.25)  # The reach for the nearest rival, the second nearest and the third.
_LONG_RUNS = (0.15, 0.1)
_RESTARTS = (0.08, 0.06, 0.04, 0.03)
_REACH_OF_LATTICE = 0.1

_WIDTHS, _WIDE_RUNS_FOR_ALL = (4, 3, 6) * 5, 3
_REACH_OF_SPREAD, _SHRINKING_SHARE = 4, 0.7

_FIRST_REVIEW = 16  # Square is reviewed after this many queries, and each time that they have doubled.
_TRIAL_REVIEWS = 3
_HASTE = 4  # Small squares find more with few queries, and show sooner what is within reach.
_OPTIMISM, _LEAD = 1.2, 0.15
_REACH_OF_SQUARE = 0.06

_MOMENTUM, _LAST_STRIDE, _POLISHING_STRIDE = 0.5, 0.05, 0.4
_UNCHECKED_STEPS = 4  # After the first run, few images fall so soon that a check would be worth a GPU's wait.


def auto(search: Search, parameters: Auto) -> Steps[Tensor]:
    stages, done = _Stages(search, parameters), 0
    early_stop = stages.early_stop
    search.details["stage"] = stage = torch.zeros_like(search.margin)
    for number, run in enumerate((stages.untargeted, stages.rival_by_rival, stages.minimal, stages.square), 1):
        unfooled = early_stop.unfooled
        for _ in run():
            yield (done := done + 1), max(done, parameters.most_gradients)
        stage.masked_fill_(unfooled & ~early_stop.unfooled, number)
        if not early_stop.unfooled.any():
            break
    return early_stop.result()


class _Stages:
    def __init__(self, search: Search, parameters: Auto) -> None:
        self._search, self._parameters, self._ball = search, parameters, ball_of(search.batch, parameters)
        self.early_stop = EarlyStop(search, self._ball, search.needs_attack)
        self._short, self._medium = math.ceil(parameters.steps / 10), math.ceil(parameters.steps / 4)
        self._cross_entropy, self._runs = partial(cross_entropy, search.goal), count(1)

    def untargeted(self) -> Iterator[object]:
        return self._climb(self._cross_entropy, self._short, self._search.needs_attack, self._search.originals)

    def rival_by_rival(self) -> Iterator[object]:
        search, goal = self._search, self._search.goal
        wrong = 1 if goal.targeted else min(self._parameters.candidates, search.logits.shape[1]) - 1
        rivals, reached = goal.rivals(search.logits).topk(wrong).indices, []
        for rank, rival in enumerate(rivals.split(1, 1)):
            among = search.needs_attack if rank < _RIVALS_FOR_ALL else self._near(_REACH_OF_OTHER_RIVALS)
            reached.append((yield from self._climb(self._towards(rival), self._short, among)))
        nearest, order = torch.cat(reached, 1).sort(dim=1, descending=True, stable=True)
        margins, rivals = list(nearest.split(1, 1)), rivals.gather(1, order).split(1, 1)

        for rank, reach in enumerate(_SECOND_RUNS[:wrong]):
            further = yield from self._climb(
                self._towards(rivals[rank]), self._medium, self._near(reach, margins[rank])
            )
            margins[rank] = margins[rank].maximum(further)
        steps = self._parameters.steps
        yield from self._apgd(self._cross_entropy, steps, self._near(_LONG_RUNS[0]))
        for rival, margin, reach in zip(rivals, margins, _LONG_RUNS, strict=False):
            yield from self._apgd(
                partial(logit_ratio, goal, None if goal.targeted else rival), steps, self._near(reach, margin)
            )
        for reach in _RESTARTS:
            yield from self._climb(self._towards(rivals[0]), self._medium, self._near(reach))

    def minimal(self) -> Iterator[object]:
        """`lattice` searches among 8-bit images, so it also finds what the others lose in rounding."""
        search, ball, steps = self._search, self._ball, 2 * self._medium
        if ball.norm == "l2":
            yield from self._from_outside()
        if (among := self._near(_REACH_OF_LATTICE)).any():
            found = yield from lattice(search, Lattice(norm=ball.norm, steps=steps, max_steps=steps), among)
            self._check(torch.where(ball.contains(found), found, ball.quantise(ball.project(found.clone()))), among)

    def _from_outside(self) -> Iterator[object]:
        """A model trained in L∞ is flat near the image. Runs go on while their ends differ enough to leave hope."""
        among, ends = self.early_stop.unfooled, []
        for width in _WIDTHS:
            ends.append((yield from self._climb(self._cross_entropy, self._medium, among, width=width)))
            if len(ends) >= _WIDE_RUNS_FOR_ALL:
                lowest, highest = torch.cat(ends, 1).aminmax(dim=1, keepdim=True)
                hope = _REACH_OF_SPREAD * (highest - lowest) * (_WIDE_RUNS_FOR_ALL / len(ends)) ** 0.5
                among = among & self.early_stop.unfooled & (self.early_stop.margin + hope >= 0)
                if not among.any():
                    return

    def square(self) -> Iterator[object]:
        """Square leaves the flat regions in which gradients stall, and a few gradients then finish what it began."""
        search, queries, among = self._search, self._parameters.queries, self.early_stop.unfooled
        own, history = EarlyStop(search, self._ball, among), list[Tensor]()
        by_gradients = (self.early_stop.margin - search.margin).clamp(min=0)
        for step in probe(search, self._ball, own, queries, Square().initial_share, _HASTE):
            yield step
            if step == _FIRST_REVIEW << len(history):
                history.append(own.margin - search.margin)
                if len(history) >= _TRIAL_REVIEWS:
                    yield from self._polish(own)
                if len(history) > _TRIAL_REVIEWS:
                    hope = _hope(history, by_gradients, math.log2(queries / step))
                    flat = history[-1].maximum(by_gradients) <= 0  # Then nothing tells how far the boundary is.
                    own.give_up((own.margin + hope < 0) & ~flat)
        yield from self._polish(own)
        self._check(own.result(), among)

    def _polish(self, square: EarlyStop) -> Iterator[object]:
        yield from self._climb(
            self._cross_entropy, self._short * 3 // 2, square.unfooled, square.strongest, _POLISHING_STRIDE
        )
        square.give_up(~self.early_stop.unfooled)

    def _near(self, reach: float, margin: Tensor | None = None) -> Tensor:
        """The images on which `margin`, or else the best one so far, is within `reach` of the boundary."""
        best = self.early_stop.margin
        return self.early_stop.unfooled & (
            -(best if margin is None else margin) <= reach * (best - self._search.margin)
        )

    def _towards(self, rival: Tensor) -> Loss:
        goal = self._search.goal

        def margin(logits: Tensor) -> tuple[Tensor, Tensor]:
            weights = goal.margin_weights(logits) if goal.targeted else goal.towards(logits, rival)
            return dot(weights, logits), weights

        return margin

    def _apgd(self, loss: Loss, steps: int, among: Tensor) -> Iterator[object]:
        return ascend(self._search, self._ball, self.early_stop, loss, next(self._runs), steps, among=among)

    def _climb(
        self, loss: Loss, steps: int, among: Tensor, start: Tensor | None = None, stride: float = 1, width: float = 1
    ) -> Generator[int, None, Tensor]:
        """A short run with momentum and shrinking steps, as APGD has no time to find its own. Returns the best loss.

        It begins in a ball of `width` times the budget, which then shrinks to the budget.
        """
        search, early_stop, run = self._search, self.early_stop, next(self._runs)
        best, active = search.batch.per_image(-torch.inf), early_stop.unfooled & among
        if not active.any():
            return best
        ball = self._widened(width)
        images = ball.random_point(run) if start is None else start
        velocity = torch.zeros_like(images)
        for step in range(steps + 1):
            now = search.forward(images, active, step < steps, low_precision=ball.allows_low_precision(step / steps))
            value, weights = loss(now.logits)
            if ball is self._ball:
                best = torch.where(active, best.maximum(value), best)
                early_stop.note(images, now, step if run == 1 or step > _UNCHECKED_STEPS else None)
            active = early_stop.unfooled & among
            if step == steps or early_stop.settled_among(among):
                break
            gradient = now.gradient(weights, active)
            if ball.norm == "l2":  # A value that cannot move would use up part of the step.
                gradient *= headroom(images, gradient).clamp_(max=1)
            velocity = unit(gradient).add_(velocity, alpha=_MOMENTUM)
            ball = self._widened(width ** (1 - (step + 1) / steps / _SHRINKING_SHARE))
            length = ball.radius * cosine_schedule(stride, _LAST_STRIDE, step / steps)
            images = ball.project(images.add(ball.steepest(velocity), alpha=length))
            yield step
        early_stop.check()
        return best

    def _widened(self, width: float) -> Ball:
        wider = self._parameters.model_copy(update={"epsilon": width * self._parameters.epsilon})
        return ball_of(self._search.batch, wider) if width > 1 else self._ball

    def _check(self, attempt: Tensor, among: Tensor) -> None:
        active = self.early_stop.unfooled & among
        self.early_stop.note_exact(attempt, self._search.forward(attempt, active, differentiable=False))


def _hope(gains: list[Tensor], by_gradients: Tensor, doublings: float) -> Tensor:
    """The most that Square is likely to add to its `gains`, one for each review so far, in the `doublings` left.

    Its margin grows about linearly with the logarithm of the queries. Where it has overtaken the gradients, they are
    masked, and it may go much further.
    """
    pace, lead = (gains[-1] - gains[-3]) / 2, (gains[-1] - by_gradients).clamp(min=0)
    return doublings * (_OPTIMISM * pace + _LEAD * lead) + _REACH_OF_SQUARE * gains[-1]
