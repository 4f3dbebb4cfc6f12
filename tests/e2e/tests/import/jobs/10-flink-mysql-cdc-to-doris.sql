SET 'execution.checkpointing.interval' = '10s';

-- 运单分表合并
CREATE TABLE `waybill_src` (
    `id`      BIGINT NOT NULL,
    `city`    STRING COMMENT 'like the label',
    `sent_at` TIMESTAMP(0),
    PRIMARY KEY (`id`) NOT ENFORCED
) WITH (
    'connector' = 'mysql-cdc',
    'hostname' = 'waybill-db.example.com',
    'port' = '3307',
    'username' = 'cdc_reader',
    'password' = 'pw-secret-10r',
    'database-name' = 'freight',
    'table-name' = 'waybill_\d{2}',
    'server-id' = '6100-6104',
    'server-time-zone' = 'Asia/Shanghai',
    'scan.incremental.snapshot.chunk.size' = '4096',
    'jdbc.properties.useSSL' = 'false'
);

CREATE TABLE waybill_dst (id BIGINT, city STRING, sent_at TIMESTAMP(0)) WITH (
    'connector' = 'doris',
    'fenodes' = 'doris-fe.example.com:8030',
    'table.identifier' = 'ods.waybill',
    'username' = 'doris_load',
    'password' = 'pw-secret-10w',
    'sink.enable-delete' = 'false',
    'sink.label-prefix' = 'waybill'
);

INSERT INTO waybill_dst SELECT id, city, sent_at FROM waybill_src WHERE city <> 'test';
