-- One row: who may lead. Before the first leader it is epoch 0, released.
CREATE TABLE checkrein_lease (
    epoch bigint NOT NULL,
    salt bigint NOT NULL,
    -- Counts the renewals. No clock is compared with another.
    beat bigint NOT NULL DEFAULT 0,
    millis bigint NOT NULL DEFAULT 0,
    is_released boolean NOT NULL DEFAULT true,
    is_leaving boolean NOT NULL DEFAULT false,
    url text NOT NULL DEFAULT '',
    certificate bytea NOT NULL DEFAULT '',
    -- The last record that a leader is known to have been told was committed.
    acknowledged bigint NOT NULL,
    -- The latest epoch whose leader fell silent.
    lost_epoch bigint NOT NULL DEFAULT 0,
    format integer NOT NULL
);

-- Every epoch there has been. An append locks its own row, and needs it to be open.
CREATE TABLE checkrein_epochs (
    epoch bigint PRIMARY KEY,
    salt bigint NOT NULL UNIQUE,
    after_seq bigint NOT NULL,
    is_open boolean NOT NULL
);

-- One row for each batch. Compressing frames would slow every append.
CREATE TABLE checkrein_log (
    first_seq bigint PRIMARY KEY,
    last_seq bigint NOT NULL,
    epoch bigint NOT NULL,
    frame bytea NOT NULL
) WITH (toast_tuple_target = 8160, vacuum_truncate = false);
ALTER TABLE checkrein_log ALTER frame SET STORAGE EXTERNAL;

-- A snapshot is a backup, in parts. Its row is written once they all are.
CREATE TABLE checkrein_snapshots (
    last_seq bigint PRIMARY KEY,
    id bigint NOT NULL,
    epoch bigint NOT NULL,
    bytes bigint NOT NULL,
    taken_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE checkrein_snapshot_parts (
    id bigint,
    part bigint,
    last_seq bigint NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (id, part)
);
ALTER TABLE checkrein_snapshot_parts ALTER bytes SET STORAGE EXTERNAL;

-- The running nodes, and the newest format that each can read.
CREATE TABLE checkrein_nodes (
    node bigint PRIMARY KEY,
    url text NOT NULL,
    format integer NOT NULL,
    seen_at timestamptz NOT NULL
);

CREATE VIEW checkrein_live_nodes AS
    SELECT node, url, format FROM checkrein_nodes WHERE seen_at > now() - interval '4 seconds';

-- Where the log ends. Its last row may be visible and not yet replicated. Every other row was
-- replicated before the next was sent.
CREATE VIEW checkrein_tail AS
    SELECT greatest(log.last_seq, snapshot.last_seq) AS last_seq,
           greatest(log.first_seq - 1, snapshot.last_seq) AS replicated_seq,
           snapshot.last_seq AS snapshot_seq
    FROM (SELECT coalesce(max(last_seq), 0) AS last_seq FROM checkrein_snapshots) AS snapshot
    LEFT JOIN (SELECT first_seq, last_seq FROM checkrein_log ORDER BY first_seq DESC LIMIT 1) AS log
        ON true;
