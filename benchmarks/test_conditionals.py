"""A network of the middle size for every column, on all its features, with a default fit's rows and a gentler rate."""

import functools
import itertools
from unittest import mock

import numpy as np
import pytest

import fastbode
from fastbode._core.devices import open_table_device
from fastbode._table.fitting import recipe
from fastbode._table.model.experts import relu_network
from fastbode_kernels.cpu.table_device import _by_row
from fastbode_kernels.table_seam import GAUSSIANS, Inputs, Lessons, Selected, Trial

from . import jax_conditionals
from .large import curved_rows
from .test_kernels import products

DEVICE, N_STEPS, N_POINTS = open_table_device(n_jobs=1), 20, 4096
# The fastest of teams of 1 conditional to all of them, and of chunks of 64 to 1,024 rows.
SIZES, PLANS = (4, 5, 10), list(itertools.product((5, 36), (64, 256)))
each_table = pytest.mark.parametrize(("n_rows", "dim"), [(16_000, 10), (6000, 36)])


@functools.cache
def first_courses(n_rows, dim):
    """One for each column, from the narrowest, cut short and given the same features and batches, for JAX to share."""
    courses, train_heads = [], type(DEVICE).train_heads

    def record(device, given):
        firsts = [course for course in given if course.head.kind == GAUSSIANS and not course.adam.first_step]
        courses.extend(course._replace(state=course.state.copy()) for course in firsts)
        train_heads(device, given)

    sizes = (recipe._SMOOTH_SIZES[1]._replace(n_inputs=1000, learning_rate=0.005),)
    with mock.patch.object(type(DEVICE), "train_heads", record), mock.patch.object(recipe, "_SMOOTH_SIZES", sizes):
        fastbode.fit(curved_rows(n_rows, dim), random_state=0, n_jobs=1)
    own = [*dict(sorted({course.network.widths[0]: course for course in courses}.items())).values()]
    lead = own[-1]
    assert len(own) == dim and len(lead.picks) >= N_STEPS
    shared = {"picks": lead.picks[:N_STEPS], "rates": lead.rates[:N_STEPS]}
    # A conditional's last input is its own, and the earlier ones are the first of the last conditional's.
    *tables, shared_rows = (_by_row(course.inputs)[: len(lead.lessons.states)].T for course in (*own, lead))
    tables = [np.r_[shared_rows[: len(table) - 1], table[-1:]].copy() for table in tables]
    return [
        course._replace(inputs=Selected(table, np.arange(len(table))), **shared)
        for course, table in zip(own, tables, strict=True)
    ]


def trained(courses):
    DEVICE.train_heads(courses := [course._replace(state=course.state.copy()) for course in courses])
    return courses


@each_table
def test_score(contest, n_rows, dim):
    courses = trained(first_courses(n_rows, dim))
    features, trials = courses[-1].inputs.features[:, :N_POINTS].T, []
    networks = [relu_network(course.network.widths, course.state[0]) for course in courses]
    for network, (_, _, head, inputs, _, lessons, *_) in zip(networks, courses, strict=True):
        own = Lessons(*(part[..., :N_POINTS].copy() for part in lessons))
        trials.append(Trial(network, head, Inputs(inputs.features[:, :N_POINTS].copy()), own))

    def ours():
        return DEVICE.assess(trials)

    variants = jax_conditionals.evaluators(courses, features, PLANS)
    for variant in variants:
        np.testing.assert_allclose(np.array(ours())[:, 0, :2], np.dstack(variant()), 1e-4, 1e-3)
    flops = sum(products(network.widths) for network in networks)
    contest(f"Conditionals of {dim} columns, scoring", "row", (ours, N_POINTS), {"JAX": (variants, N_POINTS)}, flops)


@each_table
def test_train(contest, n_rows, dim):
    courses = first_courses(n_rows, dim)
    before, after = (np.concatenate([course.state[0] for course in own]) for own in (courses, trained(courses)))
    variants = jax_conditionals.trainers(courses, SIZES)
    for variant in variants:
        ranks = [(team, rank) for team in variant() for rank in range(len(team[0]))]
        theirs = np.concatenate(
            [jax_conditionals.unpack(*rank, course) for rank, course in zip(ranks, courses, strict=True)]
        )
        # Rounding can tip a ReLU, after which the two paths part a little.
        assert np.linalg.norm(theirs - after) < 0.01 * np.linalg.norm(after - before)
    widths = [course.network.widths for course in courses]
    flops = courses[0].picks.shape[1] * sum(3 * products(own) - products(own[:2]) for own in widths)
    ours = (lambda: trained(courses)), N_STEPS
    contest(f"Conditionals of {dim} columns, training", "step", ours, {"JAX": (variants, N_STEPS)}, flops)
