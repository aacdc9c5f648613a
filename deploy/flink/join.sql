-- Joins predictions and truths by id, and writes per-second counts for `recall-monitor run --counts-topic`.
-- docs/flink.md says how to run it, and what it does not do. Change the lines that are marked EDIT.
--
-- No count depends on a watermark, so a late record is never dropped. Watermarks serve only the progress
-- reports, which tell `run` how far in event time the counts are complete.

SET 'pipeline.name' = 'recall-monitor';
SET 'table.local-time-zone' = 'UTC';
-- EDIT: the horizon, and a day more for outages.
SET 'table.exec.state.ttl' = '8 d';
SET 'table.exec.source.idle-timeout' = '15 s';
SET 'state.backend.type' = 'rocksdb';
SET 'execution.checkpointing.incremental' = 'true';
-- A job that starts without its checkpoint counts everything twice, so keep it after a cancel or a failure.
SET 'execution.checkpointing.externalized-checkpoint-retention' = 'RETAIN_ON_CANCELLATION';
-- Counts are committed at each checkpoint, and `run` takes a minute without any for an outage.
SET 'execution.checkpointing.interval' = '10 s';

-- What both input topics have in common.
CREATE TEMPORARY TABLE messages (
  id STRING,
  truth STRING,
  horizon_s AS 7 * 86400,  -- EDIT: the same as `join.horizon` in the monitor's configuration.
  record_time TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
  -- As in the monitor, a time that is missing or far ahead is replaced by the time of arrival.
  event_time AS CASE
    WHEN record_time BETWEEN TO_TIMESTAMP_LTZ(0, 3) AND CURRENT_TIMESTAMP + INTERVAL '5' MINUTE
    THEN record_time ELSE CURRENT_TIMESTAMP END,
  arrival AS PROCTIME(),
  WATERMARK FOR event_time AS event_time - INTERVAL '2' SECOND
) WITH (
  'connector' = 'kafka',
  'properties.bootstrap.servers' = 'kafka:9092',  -- EDIT
  'properties.group.id' = 'recall-monitor-flink',
  'properties.isolation.level' = 'read_committed',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'json',
  'json.ignore-parse-errors' = 'true'
);

CREATE TEMPORARY TABLE predictions (
  prediction STRING,
  `model` STRING,
  version STRING,
  confidence DOUBLE,
  event_count STRING,  -- As a number, one that cannot be read would become null, and count as 1.
  is_valid AS id IS NOT NULL AND prediction IS NOT NULL
    AND REGEXP(COALESCE(event_count, '1'), '^[0-9]{1,12}([.]0*)?$')
) WITH (
  'topic' = 'predictions'  -- EDIT
) LIKE messages;

CREATE TEMPORARY TABLE truths WITH (
  'topic' = 'truths'  -- EDIT
) LIKE messages;

-- The JSON format skips what it cannot parse, so both topics are also read as text, to count those messages.
CREATE TEMPORARY TABLE bodies (body STRING) WITH (
  'connector' = 'kafka',
  'topic' = 'predictions;truths',  -- EDIT
  'properties.bootstrap.servers' = 'kafka:9092',  -- EDIT
  'properties.isolation.level' = 'read_committed',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'raw'
);

CREATE TEMPORARY TABLE counts (
  truth STRING,
  prediction STRING,
  `model` STRING,
  version STRING,
  confidence DOUBLE,
  label_delay_ms BIGINT,
  event_count BIGINT,
  `partitions` MAP<STRING, INT>,
  record_time TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
  headers MAP<STRING, BYTES> METADATA
) WITH (
  'connector' = 'kafka',
  'topic' = 'counts',  -- EDIT
  'properties.bootstrap.servers' = 'kafka:9092',  -- EDIT
  'properties.compression.type' = 'gzip',
  'properties.transaction.timeout.ms' = '900000',  -- The most that Kafka allows by default.
  'sink.delivery-guarantee' = 'exactly-once',
  'sink.transactional-id-prefix' = 'recall-monitor-flink',
  'format' = 'json',
  'json.encode.ignore-null-fields' = 'true'
);

-- It keeps the progress reports coming while both topics are quiet.
CREATE TEMPORARY TABLE ticks (
  unused BOOLEAN,
  event_time AS CURRENT_TIMESTAMP,
  WATERMARK FOR event_time AS event_time - INTERVAL '2' SECOND
) WITH ('connector' = 'datagen', 'rows-per-second' = '1', 'scan.parallelism' = '1');

-- Each model and version predicts an id once. A confidence becomes the middle of the monitor's bin for it.
CREATE TEMPORARY VIEW first_predictions AS
SELECT id, prediction, `model`, version, COALESCE(TRY_CAST(event_count AS BIGINT), 1) AS event_count,
  CASE WHEN confidence BETWEEN 0 AND 1 THEN (LEAST(FLOOR(20 * confidence), 19) + 0.5) / 20 END AS confidence,
  EXTRACT(EPOCH FROM event_time) AS time_s
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY id, `model`, version ORDER BY arrival) AS place
  FROM predictions WHERE is_valid
) WHERE place = 1;

-- A prediction may bring its own truth. A blank truth is no truth.
CREATE TEMPORARY VIEW first_truths AS
SELECT id, truth, horizon_s, EXTRACT(EPOCH FROM event_time) AS time_s
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY arrival) AS place
  FROM (
    SELECT id, truth, horizon_s, event_time, arrival FROM truths
    UNION ALL
    SELECT id, truth, horizon_s, event_time, arrival FROM predictions WHERE is_valid
  ) WHERE id IS NOT NULL AND TRIM(truth) <> ''
) WHERE place = 1;

CREATE TEMPORARY VIEW pairs AS
SELECT t.truth, p.prediction, p.`model`, p.version, p.confidence, p.event_count, t.horizon_s,
  GREATEST(p.time_s, t.time_s) AS time_s,
  CAST(t.time_s - p.time_s AS DOUBLE) AS delay_s
FROM first_predictions p JOIN first_truths t ON p.id = t.id AND ABS(t.time_s - p.time_s) <= t.horizon_s;

CREATE TEMPORARY VIEW events AS
SELECT *, PROCTIME() AS arrival FROM (
  -- A prediction counts as soon as it is made, for the shares of the classes.
  SELECT CAST(NULL AS STRING) AS truth, prediction, `model`, version, confidence,
    CAST(NULL AS BIGINT) AS label_delay_ms, event_count, time_s
  FROM first_predictions
  UNION ALL
  -- A delay is rounded down by at most 4.3%, so that pairs fold. It stays in the monitor's bucket for it.
  SELECT truth, prediction, `model`, version, confidence,
    CASE WHEN delay_s <= 0 THEN 0
    ELSE CAST(CEIL(1000e0 * horizon_s * POWER(2, FLOOR(16 * LOG2(delay_s / horizon_s)) / 16)) AS BIGINT) END,
    event_count, time_s
  FROM pairs
  UNION ALL
  -- Messages that cannot be joined become counts with no prediction, which `run` rejects and alerts on.
  SELECT CAST(NULL AS STRING), CAST(NULL AS STRING), CAST(NULL AS STRING), CAST(NULL AS STRING),
    CAST(NULL AS DOUBLE), CAST(NULL AS BIGINT), 1, UNIX_TIMESTAMP()
  FROM (
    SELECT id FROM predictions WHERE NOT is_valid
    UNION ALL
    SELECT id FROM truths WHERE id IS NULL
    UNION ALL
    SELECT body FROM bodies WHERE body IS NOT NULL AND body IS NOT JSON OBJECT
  )
);

CREATE TEMPORARY VIEW event_times AS
SELECT event_time FROM predictions
UNION ALL SELECT event_time FROM truths
UNION ALL SELECT event_time FROM ticks;

-- A row for each second of event time, once every partition of both topics has been read past it.
CREATE TEMPORARY VIEW seconds_read AS
SELECT EXTRACT(EPOCH FROM window_end) AS time_s, PROCTIME() AS arrival
FROM TABLE(TUMBLE(TABLE event_times, DESCRIPTOR(event_time), INTERVAL '1' SECOND))
GROUP BY window_start, window_end;

INSERT INTO counts
SELECT truth, prediction, `model`, version, confidence, label_delay_ms, SUM(event_count),
  CAST(NULL AS MAP<STRING, INT>), TO_TIMESTAMP_LTZ(time_s, 0), CAST(NULL AS MAP<STRING, BYTES>)
FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(arrival), INTERVAL '1' SECOND))
GROUP BY window_start, window_end, truth, prediction, `model`, version, confidence, label_delay_ms, time_s
UNION ALL
-- A report gives the progress of 5 seconds ago, which leaves the counts time to get through the join.
SELECT CAST(NULL AS STRING), CAST(NULL AS STRING), CAST(NULL AS STRING), CAST(NULL AS STRING),
  CAST(NULL AS DOUBLE), CAST(NULL AS BIGINT), 0, MAP['flink', 1], CURRENT_TIMESTAMP,
  MAP['recall-monitor-progress', ENCODE(JSON_OBJECT('flink/0' VALUE 1000 * MIN(time_s)), 'UTF-8')]
FROM TABLE(HOP(TABLE seconds_read, DESCRIPTOR(arrival), INTERVAL '1' SECOND, INTERVAL '6' SECOND))
GROUP BY window_start, window_end;
