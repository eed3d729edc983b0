BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'portside','0001_sandboxes','2026-12-25 11:59:57.952212+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'portside','0002_imports','2026-12-25 11:59:57.953084+00:00');
CREATE TABLE claims (
            sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
            channel TEXT NOT NULL,
            key TEXT NOT NULL,
            value TEXT NOT NULL
        );
CREATE TABLE imports (
            sandbox_id TEXT PRIMARY KEY,
            run INTEGER NOT NULL,
            name TEXT NOT NULL,
            digest TEXT NOT NULL,
            overrides TEXT NOT NULL,
            landed INTEGER NOT NULL
        );
CREATE TABLE migrated_by (release TEXT PRIMARY KEY);
INSERT INTO "migrated_by" VALUES('0.1.0');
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
INSERT INTO "sandboxes" VALUES('40a4d57dfd17','ada','openclaw','bubblewrap','portside-40a4d57dfd17',8,'{"phase": "unbuilt", "running": false, "autostart": false, "agent_version": "", "first_version": "", "model": {"provider": "openai", "model": "gpt-5-mini", "url": "", "key": "2218d0d1348ecd6c03a5fe015d761019f4a85f6bd9abb1fa5c4b8fd97f3cf834", "checked": false}, "bots": {"telegram": {"seed": "69933225ed5a0b31", "identity": "123456789", "label": "", "checked": false}}, "allowed_hosts": ["docs.example"], "denied_hosts": ["ads.example"], "surroundings": {"proxy": "", "no_proxy": "", "ca_file": "", "timezone": "Europe/Oslo"}, "authority": "", "overrides": "", "snapshots": [], "leftovers": []}','{"schemaVersion": 1, "sandboxName": "ada", "agent": "openclaw", "workflow": "stop-channel", "channels": [{"channelId": "telegram", "authMode": "token-paste", "configured": true, "active": false, "disabled": true, "inputs": [{"inputId": "allowedIds", "sourceEnv": "TELEGRAM_ALLOWED_IDS", "value": "42,43"}]}], "disabledChannels": ["telegram"], "credentialBindings": [{"channelId": "telegram", "providerEnvKey": "TELEGRAM_BOT_TOKEN", "credentialAvailable": true, "credentialHash": "2f235a8a415a17ff917601193470247955f117d44d3cb9a006dafd22518d9399"}]}',NULL);
CREATE TABLE sessions (
            sandbox_id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
            plan TEXT NOT NULL,
            steps TEXT NOT NULL,
            switches TEXT NOT NULL
        );
INSERT INTO "sessions" VALUES('40a4d57dfd17','{"schemaVersion": 1, "sandboxName": "ada", "agent": "openclaw", "workflow": "stop-channel", "channels": [{"channelId": "telegram", "authMode": "token-paste", "configured": true, "active": false, "disabled": true, "inputs": [{"inputId": "allowedIds", "sourceEnv": "TELEGRAM_ALLOWED_IDS", "value": "42,43"}]}], "disabledChannels": ["telegram"], "credentialBindings": [{"channelId": "telegram", "providerEnvKey": "TELEGRAM_BOT_TOKEN", "credentialAvailable": true, "credentialHash": "2f235a8a415a17ff917601193470247955f117d44d3cb9a006dafd22518d9399"}]}','["model", "channels"]','["no-start", "no-verify"]');
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE UNIQUE INDEX sandboxes_name ON sandboxes (name);
CREATE UNIQUE INDEX sandboxes_instance ON sandboxes (engine, instance);
CREATE INDEX claims_sandbox ON claims (sandbox_id);
CREATE INDEX claims_value ON claims (channel, key, value);
COMMIT;
