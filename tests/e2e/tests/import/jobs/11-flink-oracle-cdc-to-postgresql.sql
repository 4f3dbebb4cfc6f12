CREATE TABLE gates (
    ORIGIN  STRING METADATA FROM 'table_name' VIRTUAL,
    GATE_ID INT NOT NULL,
    STATE   STRING,
    PRIMARY KEY (GATE_ID) NOT ENFORCED
) WITH (
    'connector' = 'oracle-cdc',
    'hostname' = 'yard-ora.example.com',
    'username' = 'c##miner',
    'password' = 'pw-secret-11r',
    'database-name' = 'YARDCDB',
    'schema-name' = 'YARD',
    'table-name' = 'GATE_(EAST|WEST)',
    'debezium.database.pdb.name' = 'YARDPDB',
    'debezium.log.mining.strategy' = 'online_catalog'
);

CREATE TABLE all_gates (origin STRING, id INT, state STRING, PRIMARY KEY (origin, id) NOT ENFORCED) WITH (
    'connector' = 'jdbc',
    'url' = 'jdbc:postgresql://mart.example.com:5432/mart',
    'table-name' = 'gate',
    'username' = 'mart_rw',
    'password' = 'pw-secret-11w'
);

INSERT INTO all_gates SELECT * FROM gates;
