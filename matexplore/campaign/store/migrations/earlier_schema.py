"""The schema of a campaign from before version 5, which did not store one."""

import json
import re
import sqlite3

from matexplore.schema.columns import CATEGORY, FORMULA, ID, NOTE, NUMBER, Column, Schema

_REASON = "an earlier release read it so"


def earlier_schema(db: sqlite3.Connection) -> Schema:
    """Infer the schema from the blocks of features, and in version 4 from the stored `layout`."""
    parts = {part for (part,) in db.execute("SELECT part FROM featurizer")}
    if parts & {"model", "label"}:  # a pool of structures
        return Schema()
    blocks = dict(db.execute("SELECT name, columns FROM feature_blocks"))
    is_described = not blocks.keys().isdisjoint(["composition", "descriptors"])
    numbers = json.loads(blocks.get("features", "[]"))
    words = [name.removeprefix("category:") for name in blocks if name.startswith("category:")]
    if kept := db.execute("SELECT json FROM settings WHERE name = 'layout'").fetchone():
        layout = json.loads(kept[0])
    else:
        are_unnamed = all(re.fullmatch(r"x\d+", name) for name in numbers)
        settings = [] if are_unnamed else numbers
        formula = "formula" if is_described else None
        layout = {"id": "id", "settings": [*settings, *words], "formula": formula}
    if not (layout["settings"] or layout["formula"]):
        return Schema((Column(layout["id"] or "id", ID, _REASON),), id=layout["id"])
    roles = {} if layout["id"] is None else {layout["id"]: ID}
    if layout["formula"] is not None:
        roles[layout["formula"]] = FORMULA if is_described else NOTE
    for name in [*layout["settings"], *numbers]:
        roles[name] = NUMBER if name in numbers else CATEGORY
    (others,) = db.execute("SELECT columns FROM candidates WHERE row = 0").fetchone()
    for name in json.loads(others or "{}"):
        roles.setdefault(name, NOTE)
    may_be_merged = layout["id"] is None or "same rows" in roles
    columns = tuple(
        Column(name, role, _REASON, is_merged=may_be_merged and role == NOTE)
        for name, role in roles.items()
    )
    return Schema(columns, id=layout["id"], formula=layout["formula"])
