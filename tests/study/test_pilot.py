import numpy as np

from pytest_shiftedx.study.pilot import PoolFamily, choose_mix
from tests.support.study_simulation import Candidate, SimulatedStudy


def test_the_pilot_finds_a_mix_that_is_neither_perfect_nor_hopeless():
    generator = np.random.default_rng(0)
    for _ in range(20):
        study = SimulatedStudy(generator, Candidate(0.6, -0.6), 1)
        study.run()
        assert 0.4 < np.mean(study.passes["baseline"]) < 0.9


def test_the_pilot_keeps_every_family_that_the_model_can_do():
    skills = {"perfect": "a", "mixed": "a", "only": "b", "hopeless": "c"}
    families = {name: PoolFamily("lane", skill, range(1, 6)) for name, skill in skills.items()}
    top = [(5, True)] * 4
    results = {"perfect": top, "only": top, "mixed": [(3, True), (4, False)], "hopeless": [(1, False)] * 4}
    assert [(part.family, part.level) for part in choose_mix(families, results) if part.share] == [
        ("perfect", 5),
        ("mixed", 3),
        ("only", 5),
    ]
