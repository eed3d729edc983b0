from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript(
        """
        -- A row outlives its sandbox, so that one which was destroyed is not imported again.
        CREATE TABLE imports (
            sandbox_id TEXT PRIMARY KEY,
            run INTEGER NOT NULL,
            name TEXT NOT NULL,
            digest TEXT NOT NULL,
            overrides TEXT NOT NULL,
            landed INTEGER NOT NULL
        );
        """
    )
