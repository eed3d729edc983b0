from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript(
        """
        CREATE TABLE sandboxes (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            agent TEXT NOT NULL,
            engine TEXT NOT NULL,
            instance TEXT NOT NULL,
            revision INTEGER NOT NULL,
            record TEXT NOT NULL,
            plan TEXT,
            job TEXT
        );
        CREATE UNIQUE INDEX sandboxes_name ON sandboxes (name);
        CREATE UNIQUE INDEX sandboxes_instance ON sandboxes (engine, instance);

        CREATE TABLE sessions (
            sandbox_id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
            plan TEXT NOT NULL,
            steps TEXT NOT NULL,
            switches TEXT NOT NULL
        );

        -- An index of the plans' active bots. It is not unique, since an import brings its conflicts along.
        CREATE TABLE claims (
            sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
            channel TEXT NOT NULL,
            key TEXT NOT NULL,
            value TEXT NOT NULL
        );
        CREATE INDEX claims_sandbox ON claims (sandbox_id);
        CREATE INDEX claims_value ON claims (channel, key, value);

        -- Lets an older Portside name the release that it needs.
        CREATE TABLE migrated_by (release TEXT PRIMARY KEY);
        """
    )
