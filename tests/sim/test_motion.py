from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from spanwise_sim.physics.earthquakes import Soil, ground_motion, roof_acceleration
from spanwise_sim.physics.structure import deck, shear_building
from spanwise_sim.physics.vibration import Exposure, Vibration, acceleration, oscillate, poles

GIRDER = deck([30], 4e10, 1e4, [0.5])
FIRST_HZ = np.pi / 2 / 30**2 * np.sqrt(4e10 / 1e4)


def test_a_mode_matches_an_independent_solver_across_a_block_boundary():
    force = np.random.default_rng(0).standard_normal(700)
    rad_s = 2 * np.pi * 7
    system = ([1, 0, 0], [1, 2 * 0.02 * rad_s, rad_s**2])
    _, expected, _ = signal.lsim(system, force, np.arange(700) / 50, interp=False)
    pole, steps = poles(np.array([7.0]), 0.02), np.diff(force, prepend=0)[None]
    first = oscillate(pole, steps[:, :300], 50, np.zeros(1))
    second = oscillate(pole, steps[:, 300:], 50, first[:, -1])
    assert acceleration(pole, np.hstack([first, second]))[0] == pytest.approx(expected, abs=1e-9)


def test_short_blocks_join_into_the_resonance_that_theory_gives():
    vibration = Vibration(GIRDER, Exposure(2e-4, 0, 0), 100, np.random.default_rng(0))
    # Each block is a third of the mode's time constant, so a lost state would flatten the peak.
    samples = np.hstack([vibration.block(100) for _ in range(1500)])[0]
    hz, density = signal.welch(samples, 100, nperseg=8192)
    ratio = hz / FIRST_HZ
    expected = 2e-4**2 * ratio**4 / ((1 - ratio**2) ** 2 + (2 * 0.015 * ratio) ** 2)
    near = np.abs(ratio - 1) < 0.03
    assert density[near].sum() == pytest.approx(expected[near].sum(), rel=0.15)


def test_sensor_noise_has_its_stated_density():
    still = Vibration(GIRDER, Exposure(0, 0, 1e-4), 200, np.random.default_rng(0))
    assert still.block(20_000).std() == pytest.approx(1e-4 * np.sqrt(100), rel=0.02)


def test_traffic_arrives_at_its_rate():
    dead = replace(GIRDER, damping=0.3)
    vibration = Vibration(dead, Exposure(0, 2, 0), 100, np.random.default_rng(0))
    samples = np.hstack([vibration.block(6000) for _ in range(200)])[0]
    busy = np.abs(samples).reshape(-1, 100).max(axis=1) > 1e-5
    assert np.sum(busy[1:] & ~busy[:-1]) == pytest.approx(400, rel=0.2)


def test_an_elastic_building_matches_an_independent_solver():
    building = shear_building(4, 4e5, 3e8, channels=1, damping=0.03)
    ground = ground_motion(Soil(15, 0.6), 1, 3, 4000, 400, np.random.default_rng(0))
    modes, t = building.modes(), np.arange(4000) / 400
    expected = 0
    for hz, shape in zip(modes.hz, modes.shapes.T, strict=True):
        base = [2 * 0.03 * 2 * np.pi * hz, (2 * np.pi * hz) ** 2]
        expected += (
            shape[-1] * (shape @ building.masses) * signal.lsim((base, [1, *base]), ground, t)[1]
        )
    roof = roof_acceleration(building, np.inf, ground[None], 400)[0]
    assert np.std(roof - expected) < 0.03 * np.std(expected)


def test_a_yielding_storey_carries_no_more_than_its_strength_and_hardening_allow():
    # A sudden, steady 1 m/s² on k/m = 100, yielding at 5 mm and hardening at 30%. The energy
    # balance 15x² − 0.5x − 0.00375 = 0 gives the plastic drift x.
    plastic_m = (0.5 + np.sqrt(0.5**2 + 4 * 15 * 0.00375)) / 30
    storey = shear_building(1, 1e5, 1e7, channels=1, damping=0)
    roof = roof_acceleration(storey, 0.005, np.ones((1, 2000)), 1000)
    assert np.abs(roof).max() == pytest.approx(0.5 + 30 * plastic_m, rel=1e-3)


def test_ground_motion_has_its_peak_and_the_frequency_of_its_soil():
    rng = np.random.default_rng(0)
    motions = np.array([ground_motion(Soil(5, 0.2), 0.3, 10, 1500, 50, rng) for _ in range(40)])
    hz, density = signal.welch(motions, 50, nperseg=750)
    assert np.abs(motions).max(axis=1) == pytest.approx(0.3)
    assert hz[density.mean(axis=0).argmax()] == pytest.approx(5 / (2 * np.pi), abs=0.1)
