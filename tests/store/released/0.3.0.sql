BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'portside','0001_sandboxes','2026-12-30 08:59:46.953446+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'portside','0002_imports','2026-12-30 08:59:46.955131+00:00');
INSERT INTO "_sqlite_migrations" VALUES(3,'portside','0003_runs','2026-12-30 08:59:46.962724+00:00');
INSERT INTO "_sqlite_migrations" VALUES(4,'portside','0004_notices','2026-12-30 08:59:46.965239+00:00');
CREATE TABLE alerts (
            sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
            subject TEXT NOT NULL,
            episode TEXT NOT NULL,
            PRIMARY KEY (sandbox_id, subject)
        );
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
INSERT INTO "migrated_by" VALUES('0.3.0');
CREATE TABLE notice_choices (
            sandbox_id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
            channels TEXT NOT NULL,
            since REAL NOT NULL
        );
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
CREATE TABLE run_parts (
            sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
            run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
            status TEXT,
            summary TEXT,
            PRIMARY KEY (sandbox_id, run_id)
        );
INSERT INTO "run_parts" VALUES('91c8c5690423','03791717',NULL,NULL);
CREATE TABLE run_steps (
            number INTEGER PRIMARY KEY,
            run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
            at REAL NOT NULL,
            level TEXT NOT NULL,
            text TEXT NOT NULL
        );
INSERT INTO "run_steps" VALUES(1,'03791717',1.79862118700080919264e+09,'done','Model: gpt-5-mini at OpenAI (not checked)');
INSERT INTO "run_steps" VALUES(2,'03791717',1.79862118705152058606e+09,'done','Telegram: saved, not checked');
INSERT INTO "run_steps" VALUES(3,'03791717',1.79862118708610677717e+09,'done','ada is onboarded, and not started.');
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
INSERT INTO "runs" VALUES(1,'03791717','ada','onboard','succeeded',0,1.79862118699230670929e+09,1.7986211870911107063e+09,'["ada is onboarded, and not started.", "", ""]',1);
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
INSERT INTO "sandboxes" VALUES('91c8c5690423','ada','openclaw','bubblewrap','portside-91c8c5690423',8,'{"phase": "unbuilt", "running": false, "autostart": false, "agent_version": "", "first_version": "", "model": {"provider": "openai", "model": "gpt-5-mini", "url": "", "key": "f4f75ae44210ded700f76fbcb31a7556f27861c5d9e824e0838fef7aa91e8add", "checked": false}, "bots": {"telegram": {"seed": "b276c583cabb5b62", "identity": "1234567890", "label": "", "checked": false}}, "allowed_hosts": ["docs.example"], "denied_hosts": ["ads.example"], "surroundings": {"proxy": "", "no_proxy": "", "ca_file": "", "timezone": ""}, "authority": "", "overrides": "", "snapshots": [], "leftovers": [], "network": "strict", "tool_keys": [], "shares": [], "invites": [], "placement": {"settings": {}, "image": "", "accepted_gap": ""}, "footing": "any"}','{"schemaVersion": 1, "sandboxName": "ada", "agent": "openclaw", "workflow": "stop-channel", "channels": [{"channelId": "telegram", "authMode": "token-paste", "configured": true, "active": false, "disabled": true, "inputs": [{"inputId": "allowedIds", "sourceEnv": "TELEGRAM_ALLOWED_IDS", "value": "42"}]}], "disabledChannels": ["telegram"], "credentialBindings": [{"channelId": "telegram", "providerEnvKey": "TELEGRAM_BOT_TOKEN", "credentialAvailable": true, "credentialHash": "61e09b446e2f4b149cc748f590731ee6e49fa495599ec7d8e6a5a21df4eed4a5"}]}',NULL);
CREATE TABLE sessions (
            sandbox_id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
            plan TEXT NOT NULL,
            steps TEXT NOT NULL,
            switches TEXT NOT NULL
        );
INSERT INTO "sessions" VALUES('91c8c5690423','{"schemaVersion": 1, "sandboxName": "ada", "agent": "openclaw", "workflow": "stop-channel", "channels": [{"channelId": "telegram", "authMode": "token-paste", "configured": true, "active": false, "disabled": true, "inputs": [{"inputId": "allowedIds", "sourceEnv": "TELEGRAM_ALLOWED_IDS", "value": "42"}]}], "disabledChannels": ["telegram"], "credentialBindings": [{"channelId": "telegram", "providerEnvKey": "TELEGRAM_BOT_TOKEN", "credentialAvailable": true, "credentialHash": "61e09b446e2f4b149cc748f590731ee6e49fa495599ec7d8e6a5a21df4eed4a5"}]}','["model", "channels"]','["no-start", "no-verify"]');
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE UNIQUE INDEX sandboxes_name ON sandboxes (name);
CREATE UNIQUE INDEX sandboxes_instance ON sandboxes (engine, instance);
CREATE INDEX claims_sandbox ON claims (sandbox_id);
CREATE INDEX claims_value ON claims (channel, key, value);
CREATE INDEX runs_unshared ON runs (number) WHERE NOT shared;
CREATE INDEX run_parts_run ON run_parts (run_id);
CREATE TRIGGER run_parts_last AFTER DELETE ON run_parts
        WHEN NOT EXISTS (SELECT 1 FROM run_parts WHERE run_id = old.run_id)
        BEGIN
            UPDATE runs SET shared = 0 WHERE id = old.run_id;
        END;
CREATE INDEX run_steps_run ON run_steps (run_id);
COMMIT;
