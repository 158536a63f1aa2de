import numpy as np
import pytest
from scipy.special import expit

from spanwise_edge.learning.models.images.threshold import for_recall, held_out


def test_the_recall_asked_for_is_reached_on_frames_not_yet_seen():
    random = np.random.default_rng(0)
    unseen, recalls = expit(random.normal(0.5, 1, 20_000)), []
    for _ in range(300):
        kept = held_out(expit(random.normal(0.5, 1, 39)), expit(random.normal(-1, 1, 39)))
        recalls.append((unseen >= for_recall(kept, 0.95).score).mean())
    assert np.mean(recalls) == pytest.approx(0.95, abs=0.006)


def test_the_threshold_is_the_rank_that_the_recall_allows():
    kept = held_out(np.linspace(0.1, 0.9, 9), np.array([0.05, 0.15, 0.25, 0.35]))
    found = for_recall(kept, 0.8)
    assert (found.score, found.false_alarm_rate, found.calibrated) == (
        pytest.approx(0.2),
        0.5,
        True,
    )


def test_it_rises_above_even_odds_only_to_spare_false_alarms():
    sure = np.full(9, 0.99)
    assert for_recall(held_out(sure, np.array([0.1])), 0.9).score == 0.5
    assert for_recall(held_out(sure, np.array([0.5])), 0.9).score == pytest.approx(0.90867, 1e-4)


def test_too_few_defects_are_said_to_be_too_few():
    found = for_recall(held_out(np.array([0.3, 0.9]), np.array([])), 0.95)
    assert (found.calibrated, found.defective_frames_needed) == (False, 19)
    assert found.score == pytest.approx(0.3)
    assert for_recall({}, 0.95).score == 0.5
