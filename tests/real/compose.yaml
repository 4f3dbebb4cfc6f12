# The makers' own images, for `make test-real`. Doris and StarRocks redirect a load to a back end's own address, so
# all run on the host's network, and one at a time.
name: redoflow-real
services:
  oracle:
    image: container-registry.oracle.com/database/free:23.5.0.0
    network_mode: host
    shm_size: 1gb
    environment: {ORACLE_PWD: Tiger_4711, ENABLE_ARCHIVELOG: "true", ENABLE_FORCE_LOGGING: "true"}
  doris:
    image: apache/doris:all-in-one-4.1.3
    network_mode: host
  starrocks:
    image: starrocks/allin1-ubuntu:3.5.21
    network_mode: host
  kafka:
    image: apache/kafka:4.1.0
    network_mode: host
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093,LOGIN://127.0.0.1:9094
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092,LOGIN://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOGIN:SASL_PLAINTEXT
      KAFKA_LISTENER_NAME_LOGIN_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_LISTENER_NAME_LOGIN_PLAIN_SASL_JAAS_CONFIG: >-
        org.apache.kafka.common.security.plain.PlainLoginModule required user_app="Tiger_4711";
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:9092", --list]
      interval: 5s
      retries: 24
