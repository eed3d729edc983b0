from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript(
        """
        -- No row means that no choice was made, and an empty list that it was cleared.
        CREATE TABLE notice_choices (
            sandbox_id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
            channels TEXT NOT NULL,
            since REAL NOT NULL
        );

        -- The troubles that the owner has been told of, and that are not over.
        CREATE TABLE alerts (
            sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
            subject TEXT NOT NULL,
            episode TEXT NOT NULL,
            PRIMARY KEY (sandbox_id, subject)
        );
        """
    )
