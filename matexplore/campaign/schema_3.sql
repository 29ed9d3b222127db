-- The tables that version 3 added.

-- Results that never were. They stay in the history, and count for nothing.
CREATE TABLE retractions (observation INTEGER PRIMARY KEY REFERENCES observations, time TEXT NOT NULL);

-- The name, without its folder, of the table that an observation came from.
CREATE TABLE imports (observation INTEGER PRIMARY KEY REFERENCES observations, sheet TEXT NOT NULL);
