"""The worst case over four attacks, after Croce and Hein's AutoAttack. Each gets only the images still standing."""

from collections.abc import Iterator

import torch

from greenfly.parameters import Auto, Lattice, Square
from greenfly_attacks.apgd import ascend, losses_of
from greenfly_attacks.balls import Ball, ball_of
from greenfly_attacks.lattice import lattice
from greenfly_attacks.problem import Problem, Search
from greenfly_attacks.proof import Proof
from greenfly_attacks.square import probe
from greenfly_attacks.steps import Step

# Square goes past its trial only where it has come at least this share of the way that the gradients did.
_TRIAL_QUERIES, _PROMISING_SHARE = 1000, 0.9


def auto(problem: Problem, parameters: Auto) -> Search:
    ball = ball_of(problem, parameters)
    proof, done = Proof(ball, problem.open), 0
    problem.details["stage"] = stage = torch.zeros_like(problem.margin)
    for number, run in enumerate((_cross_entropy, _targeted, _minimal, _square), 1):
        standing = proof.standing
        for _ in run(ball, proof, parameters):
            yield (done := done + 1), max(done, parameters.most_gradients)
        proof.check()
        stage.masked_fill_(standing & ~proof.standing, number)
        if not proof.standing.any():
            break
    return proof.result()


def _cross_entropy(ball: Ball, proof: Proof, parameters: Auto) -> Iterator[int]:
    [loss] = losses_of(ball.problem, "ce", parameters.candidates)
    return ascend(ball, proof, loss, 0, parameters.steps)


def _targeted(ball: Ball, proof: Proof, parameters: Auto) -> Iterator[int]:
    for run, loss in enumerate(losses_of(ball.problem, "dlr", parameters.candidates), 1):
        yield from ascend(ball, proof, loss, run, parameters.steps)


def _minimal(ball: Ball, proof: Proof, parameters: Auto) -> Iterator[Step]:
    search = Lattice(norm=parameters.norm, steps=parameters.steps, max_steps=parameters.steps)
    found = yield from lattice(ball.problem, search, proof.standing)
    attempt = torch.where(ball.holds(found), found, ball.to_lattice(ball.project(found.clone())))
    proof.note_exact(attempt, ball.problem.forward(attempt, proof.standing, differentiable=False))


def _square(ball: Ball, proof: Proof, parameters: Auto) -> Iterator[int]:
    problem, own = ball.problem, Proof(ball, proof.standing)
    for step in probe(ball, own, parameters.queries, Square().initial_share):
        if step == _TRIAL_QUERIES:
            own.give_up(own.margin - problem.margin < _PROMISING_SHARE * (proof.margin - problem.margin))
        yield step
    attempt = own.result()
    proof.note_exact(attempt, problem.forward(attempt, proof.standing, differentiable=False))
