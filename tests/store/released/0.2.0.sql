BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'portside','0001_sandboxes','2026-12-25 14:50:38.820786+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'portside','0002_imports','2026-12-25 14:50:38.821740+00:00');
INSERT INTO "_sqlite_migrations" VALUES(3,'portside','0003_runs','2026-12-25 14:50:38.826211+00:00');
INSERT INTO "_sqlite_migrations" VALUES(4,'portside','0004_notices','2026-12-25 14:50:38.827805+00:00');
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
INSERT INTO "migrated_by" VALUES('0.2.0');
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
INSERT INTO "run_parts" VALUES('6379a599e00b','869fc69a',NULL,NULL);
CREATE TABLE run_steps (
            number INTEGER PRIMARY KEY,
            run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
            at REAL NOT NULL,
            level TEXT NOT NULL,
            text TEXT NOT NULL
        );
INSERT INTO "run_steps" VALUES(1,'869fc69a',1.79821023884391784672e+09,'done','Model: gpt-5-mini at OpenAI (not checked)');
INSERT INTO "run_steps" VALUES(2,'869fc69a',1.79821023885744762415e+09,'done','Telegram: saved, not checked');
INSERT INTO "run_steps" VALUES(3,'869fc69a',1.79821023887564635269e+09,'done','ada is onboarded, and not started.');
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
INSERT INTO "runs" VALUES(1,'869fc69a','ada','onboard','succeeded',0,1.79821023883984303474e+09,1.79821023887846302984e+09,'["ada is onboarded, and not started.", "", ""]',1);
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
INSERT INTO "sandboxes" VALUES('6379a599e00b','ada','openclaw','bubblewrap','portside-6379a599e00b',8,'{"phase": "unbuilt", "running": false, "autostart": false, "agent_version": "", "first_version": "", "model": {"provider": "openai", "model": "gpt-5-mini", "url": "", "key": "a6be636215d8133de12293516b27a3a1e6315fd1ab21156010834cf7547d165f", "checked": false}, "bots": {"telegram": {"seed": "292ae2c27e0ec354", "identity": "1234567890", "label": "", "checked": false}}, "allowed_hosts": ["docs.example"], "denied_hosts": ["ads.example"], "surroundings": {"proxy": "", "no_proxy": "", "ca_file": "", "timezone": ""}, "authority": "", "overrides": "", "snapshots": [], "leftovers": [], "network": "strict", "tool_keys": [], "shares": [], "invites": [], "placement": {"settings": {}, "image": "", "accepted_gap": ""}, "footing": "any"}','{"schemaVersion": 1, "sandboxName": "ada", "agent": "openclaw", "workflow": "stop-channel", "channels": [{"channelId": "telegram", "authMode": "token-paste", "configured": true, "active": false, "disabled": true, "inputs": [{"inputId": "allowedIds", "sourceEnv": "TELEGRAM_ALLOWED_IDS", "value": "42"}]}], "disabledChannels": ["telegram"], "credentialBindings": [{"channelId": "telegram", "providerEnvKey": "TELEGRAM_BOT_TOKEN", "credentialAvailable": true, "credentialHash": "d41ad9cfea1924c54df133896f5f8e70fb50e8599327aa2988380b43c497b20d"}]}',NULL);
CREATE TABLE sessions (
            sandbox_id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
            plan TEXT NOT NULL,
            steps TEXT NOT NULL,
            switches TEXT NOT NULL
        );
INSERT INTO "sessions" VALUES('6379a599e00b','{"schemaVersion": 1, "sandboxName": "ada", "agent": "openclaw", "workflow": "stop-channel", "channels": [{"channelId": "telegram", "authMode": "token-paste", "configured": true, "active": false, "disabled": true, "inputs": [{"inputId": "allowedIds", "sourceEnv": "TELEGRAM_ALLOWED_IDS", "value": "42"}]}], "disabledChannels": ["telegram"], "credentialBindings": [{"channelId": "telegram", "providerEnvKey": "TELEGRAM_BOT_TOKEN", "credentialAvailable": true, "credentialHash": "d41ad9cfea1924c54df133896f5f8e70fb50e8599327aa2988380b43c497b20d"}]}','["model", "channels"]','["no-start", "no-verify"]');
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
