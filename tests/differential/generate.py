"""The kernel that a seed stands for."""

from random import Random

from differential.case import Case
from differential.in_place import write_in_place
from differential.matmuls import write_matmul
from differential.tiles import write_tiles

from tilekit._targets import SCHEDULES

SCHEDULES_TO_DISABLE = [name for name in SCHEDULES if name != "tcgen05"]  # without that, dots are as on other chips
FAMILIES = {"tiles": write_tiles, "matmuls": write_matmul, "in_place": write_in_place}
_TURNS = ("matmuls", "tiles", "tiles", "tiles", "matmuls", "tiles", "in_place", "tiles")


def generate(seed, family=None, any_size=False):
    """Unless a family is named, one seed in four is a loop of dots, and one in eight works in place."""
    random = Random(seed)
    options = {
        "num_warps": random.choice([1, 2, 4, 4, 8]),
        "num_stages": random.choice([1, 2, 3, 3, 4]),
        "num_ctas": random.choice([1, 1, 1, 2]),
        "disable": tuple(schedule for schedule in SCHEDULES_TO_DISABLE if random.random() < 0.12),
    }
    case = Case(options=options, any_size=any_size)
    FAMILIES[family or _TURNS[seed % len(_TURNS)]](random, case)
    return case
