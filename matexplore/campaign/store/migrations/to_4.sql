-- From version 3 to version 4.
ALTER TABLE feature_blocks ADD COLUMN role TEXT NOT NULL DEFAULT 'features';
UPDATE feature_blocks SET role = name WHERE name IN ('estimates', 'descriptors');

CREATE TABLE structures (row INTEGER PRIMARY KEY REFERENCES candidates, json TEXT NOT NULL);
CREATE TABLE excluded (mask BLOB NOT NULL);

ALTER TABLE properties ADD COLUMN scale TEXT NOT NULL DEFAULT 'auto'
    CHECK (scale IN ('auto', 'linear', 'log'));
ALTER TABLE properties ADD COLUMN cost REAL CHECK (cost > 0);

CREATE TABLE goals (
    number INTEGER PRIMARY KEY,
    property INTEGER NOT NULL UNIQUE REFERENCES properties,
    json TEXT NOT NULL
);
INSERT INTO goals SELECT 1, CAST(property.json AS INTEGER), goal.json
    FROM settings AS property, settings AS goal
    WHERE property.name = 'property' AND goal.name = 'goal';
DELETE FROM settings WHERE name IN ('goal', 'property');

ALTER TABLE observations ADD COLUMN bound TEXT NOT NULL DEFAULT '' CHECK (bound IN ('', '<', '>'));
ALTER TABLE observations ADD COLUMN date TEXT;

ALTER TABLE suggestions ADD COLUMN property INTEGER REFERENCES properties;
ALTER TABLE suggestions ADD COLUMN low REAL;
ALTER TABLE suggestions ADD COLUMN high REAL;
-- Until now every prediction was normal, and only a pending one's property is known for sure.
UPDATE suggestions SET low = mean - 1.6448536269514722 * sd, high = mean + 1.6448536269514722 * sd;
UPDATE suggestions SET property = (SELECT property FROM goals) WHERE state = 'pending';
