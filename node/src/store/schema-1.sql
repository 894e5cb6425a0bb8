-- Values named after a Rust type are that type as JSON. Times are milliseconds since 1970.

CREATE TABLE memory (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    memory TEXT NOT NULL
);

-- Attempts that run here, or have just ended.
CREATE TABLE jobs (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    meter TEXT
);

-- This node's records, until a merger says that the comment is written.
CREATE TABLE outbox (
    job INTEGER NOT NULL,
    started INTEGER NOT NULL,
    queued INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (job, started)
);

-- Records that this node merges. Written ones stay, for a node that reports late.
CREATE TABLE inbox (
    job INTEGER NOT NULL,
    node TEXT NOT NULL,
    started INTEGER NOT NULL,
    received INTEGER NOT NULL,
    written INTEGER NOT NULL DEFAULT 0,
    record TEXT NOT NULL,
    PRIMARY KEY (job, node, started)
);

CREATE INDEX inbox_unwritten ON inbox (job) WHERE written = 0;
