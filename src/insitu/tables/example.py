"""The bundled example: a synthetic table of homes. No row describes a real one."""

import numpy as np

from insitu.tables.read import read
from insitu.tables.table import Table


def example(rows: int = 2_000) -> Table:
    """Synthetic homes, with a `price` to regress on and `sold_fast` to classify. Always the same rows."""
    random = np.random.default_rng(0)
    districts = np.array(["centre", "harbour", "hills", "suburb"])
    district = random.choice(4, rows, p=[0.25, 0.15, 0.2, 0.4])
    area = np.round(random.lognormal(4.3 + 0.12 * district, 0.28))
    rooms = np.maximum(np.round(area / 27 + random.normal(0, 0.6, rows)), 1).astype(int)
    age = random.integers(0, 90, rows)
    distance = np.round(random.gamma(4, np.array([0.4, 0.9, 2.0, 2.8])[district]), 1)
    garden = random.random(rows) < np.array([0.1, 0.2, 0.8, 0.7])[district]
    worth = 95 + 2.6 * area - 0.7 * age - 4.5 * distance + 22 * garden + np.array([45, 70, 25, 0])[district]
    premium = random.normal(0, 24, rows)
    appeal = (
        1.4 * garden + 1.8 * (age < 25) - 0.32 * distance + 1.3 * (area < 75) + random.logistic(0, 0.6, rows)
    )
    columns = {
        "home_id": np.arange(1, rows + 1),
        "district": districts[district],
        "area_m2": area,
        "rooms": rooms,
        "age_years": np.ma.masked_array(age, random.random(rows) < 0.01),
        "km_to_centre": distance,
        "garden": garden,
        "price": np.round(worth + premium, 1),
        "sold_fast": np.where(appeal > 0, "yes", "no"),
    }
    table = read(columns)
    return Table(table.engine, table.relation, ["the example table is synthetic, and its homes are made up"])
