from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript(
        """
        -- `number` orders them, whatever the clock does.
        CREATE TABLE runs (
            number INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            sandbox TEXT,
            kind TEXT NOT NULL,
            status TEXT NOT NULL,
            background INTEGER NOT NULL,
            started REAL NOT NULL,
            ended REAL,
            summary TEXT NOT NULL,
            -- Whether any sandbox has a part in it.
            shared INTEGER NOT NULL DEFAULT 0
        );
        CREATE INDEX runs_unshared ON runs (number) WHERE NOT shared;

        -- One sandbox's part in a run. With no status or summary of its own, it has the run's.
        CREATE TABLE run_parts (
            sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
            run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
            status TEXT,
            summary TEXT,
            PRIMARY KEY (sandbox_id, run_id)
        );
        CREATE INDEX run_parts_run ON run_parts (run_id);
        CREATE TRIGGER run_parts_last AFTER DELETE ON run_parts
        WHEN NOT EXISTS (SELECT 1 FROM run_parts WHERE run_id = old.run_id)
        BEGIN
            UPDATE runs SET shared = 0 WHERE id = old.run_id;
        END;

        CREATE TABLE run_steps (
            number INTEGER PRIMARY KEY,
            run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
            at REAL NOT NULL,
            level TEXT NOT NULL,
            text TEXT NOT NULL
        );
        CREATE INDEX run_steps_run ON run_steps (run_id);

        CREATE TABLE run_deliveries (
            sandbox_id TEXT NOT NULL,
            run_id TEXT NOT NULL,
            channel TEXT NOT NULL,
            result TEXT NOT NULL,
            at REAL NOT NULL,
            detail TEXT NOT NULL,
            PRIMARY KEY (run_id, sandbox_id, channel),
            FOREIGN KEY (sandbox_id, run_id) REFERENCES run_parts (sandbox_id, run_id) ON DELETE CASCADE
        );
        """
    )
