"""The worst case over four attacks, after Croce and Hein's AutoAttack. Each gets only the images not fooled yet."""

from collections.abc import Iterator

import torch
from torch import Tensor

from greenfly.schemas.parameters import Auto, Lattice, Square
from greenfly_attacks.methods.apgd import ascend, losses_of
from greenfly_attacks.methods.lattice import lattice
from greenfly_attacks.methods.square import probe
from greenfly_attacks.search.early_stop import EarlyStop
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.balls import Ball, ball_of

# Square goes past its trial only where it has come at least this share of the way that the gradients did.
_TRIAL_QUERIES, _PROMISING_SHARE = 1000, 0.9


def auto(search: Search, parameters: Auto) -> Steps[Tensor]:
    ball = ball_of(search.batch, parameters)
    early_stop, done = EarlyStop(search, ball, search.needs_attack), 0
    search.details["stage"] = stage = torch.zeros_like(search.margin)
    for number, run in enumerate((_cross_entropy, _targeted, _minimal, _square), 1):
        unfooled = early_stop.unfooled
        for _ in run(search, ball, early_stop, parameters):
            yield (done := done + 1), max(done, parameters.most_gradients)
        early_stop.check()
        stage.masked_fill_(unfooled & ~early_stop.unfooled, number)
        if not early_stop.unfooled.any():
            break
    return early_stop.result()


def _cross_entropy(search: Search, ball: Ball, early_stop: EarlyStop, parameters: Auto) -> Iterator[int]:
    [loss] = losses_of(search, "ce", parameters.candidates)
    return ascend(search, ball, early_stop, loss, 0, parameters.steps)


def _targeted(search: Search, ball: Ball, early_stop: EarlyStop, parameters: Auto) -> Iterator[int]:
    for run, loss in enumerate(losses_of(search, "dlr", parameters.candidates), 1):
        yield from ascend(search, ball, early_stop, loss, run, parameters.steps)


def _minimal(search: Search, ball: Ball, early_stop: EarlyStop, parameters: Auto) -> Steps[None]:
    minimal = Lattice(norm=parameters.norm, steps=parameters.steps, max_steps=parameters.steps)
    found = yield from lattice(search, minimal, early_stop.unfooled)
    attempt = torch.where(ball.contains(found), found, ball.quantise(ball.project(found.clone())))
    early_stop.note_exact(attempt, search.forward(attempt, early_stop.unfooled, differentiable=False))


def _square(search: Search, ball: Ball, early_stop: EarlyStop, parameters: Auto) -> Iterator[int]:
    own = EarlyStop(search, ball, early_stop.unfooled)
    for step in probe(search, ball, own, parameters.queries, Square().initial_share):
        if step == _TRIAL_QUERIES:
            own.give_up(own.margin - search.margin < _PROMISING_SHARE * (early_stop.margin - search.margin))
        yield step
    attempt = own.result()
    early_stop.note_exact(attempt, search.forward(attempt, early_stop.unfooled, differentiable=False))
