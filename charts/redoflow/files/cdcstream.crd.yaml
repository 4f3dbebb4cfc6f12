# Generated from crds/src by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cdcstreams.redoflow.dev
spec:
  group: redoflow.dev
  names:
    categories:
    - redoflow
    kind: CdcStream
    plural: cdcstreams
    shortNames:
    - cdc
    singular: cdcstream
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Applies each change of some tables to another database, as it is committed.
        properties:
          spec:
            description: What to follow, and from where.
            properties:
              batchSize:
                description: "The most rows in one write. Default: as many as fit the memory budget."
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                type: integer
              checkpoint:
                description: Where a cluster keeps the position.
                properties:
                  retain:
                    description: "Whether the position outlives the resource, so that deleting and applying it again resumes. Default: true. A stream's slot in PostgreSQL is dropped with the resource unless `true` is written out, and without its slot the stream copies its tables again."
                    type: boolean
                  store:
                    description: "`ConfigMap` (default) or `Secret`. With `Secret`, status, events and logs hold no watermark and no key. A change moves the position across."
                    enum:
                    - ConfigMap
                    - Secret
                    type: string
                type: object
              copySchema:
                description: >-
                  Tables that are created also get their source's defaults, identity, unique
                  keys, indexes, checks, foreign keys and comments. `redoflow check` names what they
                  cannot get.
                type: boolean
              createTables:
                description: "`IfMissing` (default) creates a target table that does not exist. `Never` reports it."
                enum:
                - IfMissing
                - Never
                type: string
              errorLimit:
                description: >-
                  How many rows may fail. By default none may. Rows within the limit are kept,
                  with their reason, in the target's table `redoflow_rejects`.
                properties:
                  percent:
                    description: >-
                      The share of rows that may fail, as a string such as `"0.5"`. With `rows`, both
                      limits hold.
                    pattern: ^(100(\.0{1,9})?|[0-9]{1,2}(\.[0-9]{1,9})?)$
                    type: string
                  rows:
                    description: The number of rows that may fail.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - rule: "!(!has(self.rows) && !has(self.percent))"
                  message: give rows or percent
                  fieldPath: .rows
              maxDeletePercent:
                description: "A key comparison, `Overwrite` or later snapshot that would shrink a table by more than this stops first. Default: 50. A handful of rows never trips it."
                format: int32
                maximum: 100.0
                minimum: 0.0
                type: integer
              maxLag:
                description: "The stream is not Ready while it is further behind than this. Default: `5m`."
                minLength: 2
                pattern: ^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?$
                type: string
              onRedoMissing:
                description: "What to do when a part of the log that is needed is gone, as after a lost slot or a purged binlog: `Stop` (default), or take a new `Snapshot`."
                enum:
                - Stop
                - Snapshot
                type: string
              onTableError:
                description: >-
                  What to do when a table that is being streamed needs a person. `Stop` (default)
                  stops the stream, which keeps transactions whole. With `SetAside` it waits with
                  the tables that the target's foreign keys tie to it, and the others go on.
                enum:
                - Stop
                - SetAside
                type: string
              parallelism:
                description: "Connections to each database, for each pod. Default: the number of CPUs, at most 4."
                format: int32
                maximum: 64.0
                minimum: 1.0
                type: integer
              pod:
                description: Size and placement of the pods.
                properties:
                  affinity:
                    description: As in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add to the pods.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to add to the pods.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  priorityClassName:
                    description: As in a pod.
                    type: string
                  resources:
                    description: "CPU and memory, as for a container. Default: the chart's `syncer.resources`."
                    properties:
                      limits:
                        additionalProperties:
                          description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors. The serialization format is: ``` <quantity> ::= <signedNumber><suffix> (Note that <suffix> may be empty, from the \"\" case in <decimalSI>.) <digit> ::= 0 | 1 | ... | 9 <digits> ::= <digit> | <digit><digits> <number> ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign> ::= \"+\" | \"-\" <signedNumber> ::= <number> | <sign><number> <suffix> ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI> ::= Ki | Mi | Gi | Ti | Pi | Ei (International System of units; See: http://physics.nist.gov/cuu/Units/binary.html) <decimalSI> ::= m | \"\" | k | M | G | T | P | E (Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.) <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ``` No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities. When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized. Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that: - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible. The sign will be omitted unless the number is negative. Examples: - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\" Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise. Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.) This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                          x-kubernetes-int-or-string: true
                        description: What a pod may use at most.
                        type: object
                      requests:
                        additionalProperties:
                          description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors. The serialization format is: ``` <quantity> ::= <signedNumber><suffix> (Note that <suffix> may be empty, from the \"\" case in <decimalSI>.) <digit> ::= 0 | 1 | ... | 9 <digits> ::= <digit> | <digit><digits> <number> ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign> ::= \"+\" | \"-\" <signedNumber> ::= <number> | <sign><number> <suffix> ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI> ::= Ki | Mi | Gi | Ti | Pi | Ei (International System of units; See: http://physics.nist.gov/cuu/Units/binary.html) <decimalSI> ::= m | \"\" | k | M | G | T | P | E (Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.) <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ``` No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities. When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized. Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that: - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible. The sign will be omitted unless the number is negative. Examples: - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\" Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise. Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.) This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                          x-kubernetes-int-or-string: true
                        description: What a pod reserves.
                        type: object
                    type: object
                  spoolSize:
                    description: "The most disk that a pod may use for what outgrows memory, such as large open transactions. Default: no limit."
                    x-kubernetes-int-or-string: true
                  tolerations:
                    description: As in a pod.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              rateLimit:
                description: A ceiling on speed, for the whole resource.
                properties:
                  bytesPerSecond:
                    description: Bytes read in a second.
                    format: int64
                    minimum: 1.0
                    type: integer
                  rowsPerSecond:
                    description: Rows read in a second.
                    format: int64
                    minimum: 1.0
                    type: integer
                type: object
              schemaChanges:
                description: >-
                  What to do when a source table's columns change. `Evolve` (default) adds and
                  widens target columns and never drops one; a stream also lifts a NOT NULL that the
                  source has given up. `Stop` waits for a person. `Ignore` leaves the target as it
                  is.
                enum:
                - Evolve
                - Stop
                - Ignore
                type: string
              source:
                description: The database to read.
                properties:
                  doris:
                    description: Settings for a Doris or StarRocks target.
                    properties:
                      backends:
                        description: "`host:port` of back ends to load through, where the addresses that the front end gives cannot be reached."
                        items:
                          type: string
                        maxItems: 1000
                        type: array
                      flushInterval:
                        description: "How long a stream gathers changes into one load. Default: `2s`."
                        minLength: 2
                        pattern: ^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?$
                        type: string
                      httpPort:
                        description: "The front end's HTTP port, where `url` is a `mysql://` one. Default: 8030."
                        format: int32
                        maximum: 65535.0
                        minimum: 1.0
                        type: integer
                      queryPort:
                        description: "The front end's MySQL port. Default: 9030."
                        format: int32
                        maximum: 65535.0
                        minimum: 1.0
                        type: integer
                      tableProperties:
                        additionalProperties:
                          type: string
                        description: "`PROPERTIES` of the tables that redoflow creates, such as `replication_num`."
                        type: object
                      timeZone:
                        description: "The time zone in which a time with an offset is stored in a `DATETIME`. Default: the server's."
                        maxLength: 64
                        minLength: 1
                        type: string
                    type: object
                  driver:
                    description: >-
                      Oracle only. `Thin` (default) needs no client library. `Oci` loads Instant
                      Client, for 11g and native network encryption.
                    enum:
                    - Thin
                    - Oci
                    type: string
                  iceberg:
                    description: Settings for an Iceberg target.
                    properties:
                      catalogPath:
                        description: What comes before `/v1` in the catalog's address, such as `/api/catalog`.
                        maxLength: 255
                        pattern: ^/[-._a-zA-Z0-9/]*$
                        type: string
                      commitInterval:
                        description: "How long a stream gathers changes into one commit. Default: `10s`."
                        minLength: 2
                        pattern: ^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?$
                        type: string
                      namespace:
                        description: "For the tables whose `target` names none, and for redoflow's own. Default: `default`."
                        maxLength: 255
                        minLength: 1
                        type: string
                      oauthScope:
                        description: "The scope to ask for, where the Secret has a user name and password for the catalog. Default: `catalog`."
                        maxLength: 255
                        minLength: 1
                        type: string
                      partitionBy:
                        additionalProperties:
                          items:
                            type: string
                          type: array
                        description: "By a table's name, the partitions that it is created with, as in `orders: [region, day(created_at)]`."
                        type: object
                      prefix:
                        description: "What comes after `/v1`. Default: what the catalog names for the warehouse."
                        maxLength: 255
                        type: string
                      s3Endpoint:
                        description: "The object store, as in `http://minio:9000`. Default: `AWS_ENDPOINT_URL`, or else Amazon's."
                        maxLength: 4096
                        pattern: ^https?://[-.a-zA-Z0-9_:\[\]]+(/[-._a-zA-Z0-9/]*)?$
                        type: string
                      s3Region:
                        description: "Default: `AWS_REGION`, or else `us-east-1`."
                        maxLength: 64
                        pattern: ^[-a-zA-Z0-9_]+$
                        type: string
                      tableProperties:
                        additionalProperties:
                          type: string
                        description: >-
                          Properties of the tables that redoflow creates, such as
                          `history.expire.max-snapshot-age-ms`.
                        type: object
                    type: object
                  kafka:
                    description: Settings for a Kafka target.
                    properties:
                      decimals:
                        description: "Debezium's `decimal.handling.mode`: `Precise` (default) for bytes in base64, `String`, or `Double`, which rounds."
                        enum:
                        - Precise
                        - String
                        - Double
                        type: string
                      format:
                        description: "`Debezium` (default) is its JSON with `schemas.enable=false`, and `DebeziumWithSchema` with `true`. `Plain` has readable decimals and times."
                        enum:
                        - Debezium
                        - DebeziumWithSchema
                        - Plain
                        type: string
                      properties:
                        additionalProperties:
                          type: string
                        description: >-
                          Settings of the client, librdkafka, such as `compression.type`,
                          `message.max.bytes` and `sasl.mechanism`. Those that delivery rests on are refused.
                        type: object
                      tombstones:
                        description: "Whether a message without a value follows each delete, so that compaction removes the key. Default: `true`."
                        type: boolean
                      topicPrefix:
                        description: "A table's topic is `PREFIX.SCHEMA.TABLE`. Default: `redoflow`."
                        maxLength: 100
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                    type: object
                  postgres:
                    description: Settings for the PostgreSQL source of a CdcStream.
                    properties:
                      publication:
                        description: "A publication of all the stream's tables, without row filters or column lists. Default: one that redoflow makes."
                        maxLength: 63
                        minLength: 1
                        type: string
                      slot:
                        description: "A logical replication slot with the plugin `pgoutput`, made after `publication`. Default: one that redoflow makes."
                        pattern: ^[a-z0-9_]{1,63}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - rule: "!(has(self.slot) && !has(self.publication))"
                      message: >-
                        a slot can only read a publication that is older than itself, so give
                        publication too
                      fieldPath: .slot
                  secretRef:
                    description: >-
                      The Secret, in the same namespace, that holds the user name and password. It is
                      read at each connect.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      passwordKey:
                        description: "The key of the password. Default: `password`."
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      urlKey:
                        description: The key of the URL, in place of `url`, so that many resources can share one.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      usernameKey:
                        description: "The key of the user name. Default: `username`, or else the user in the URL."
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                    required:
                    - name
                    type: object
                  sessionSql:
                    description: Statements to run on each new connection.
                    items:
                      type: string
                    maxItems: 100
                    type: array
                  tls:
                    description: "Asks for TLS, with the server's certificate verified. `tls: {}` trusts the public certificate authorities."
                    properties:
                      secretRef:
                        description: "A Secret with any of: `ca.crt`, the authority to trust; `tls.crt` and `tls.key`, a client certificate; `ewallet.pem` and `wallet-password`, an Oracle wallet."
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                  url:
                    description: "`oracle://host:port/service`, `postgres://host:port/database`, `mysql://host:port/database`, or a JDBC URL, with one host or several. A target may also be `doris://`, `starrocks://`, `iceberg://` or `kafka://`. Outside a cluster there are also `sqlite:PATH` and, as a target, `jsonl:PATH` and `iceberg:PATH`. It may hold a user name, never a password."
                    maxLength: 4096
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - rule: "!(!has(self.url) && !(has(self.secretRef) && has(self.secretRef.urlKey)))"
                  message: give url, or secretRef.urlKey
                  fieldPath: .url
                - rule: "!(has(self.url) && (has(self.secretRef) && has(self.secretRef.urlKey)))"
                  message: give url or secretRef.urlKey, not both
                  fieldPath: .url
                - rule: "!(has(self.url) && self.url.matches(r'(?i)^[a-z:]+://[^/:\\[]*:([^/?@]*|[0-9]*[^0-9/?,@][^@]*)@|[?&;(,]\\s*(password|pwd)\\s*=|^jdbc:oracle:[a-z0-9]+:[^@/]+/[^@]*@'))"
                  message: a URL must not hold a password; put it in a Secret, and name that in secretRef
                  fieldPath: .url
                - rule: "!(has(self.url) && self.url.matches(r'(?i)^\\s*((jdbc:)?(sqlite|jsonl):|iceberg:/?[^/])'))"
                  message: "sqlite:, jsonl: and iceberg:PATH files would vanish with their pod; use them with redoflow run, outside a cluster"
                  fieldPath: .url
                - rule: "!(has(self.doris))"
                  message: Doris and StarRocks can only be a target
                  fieldPath: .doris
                - rule: "!(has(self.iceberg))"
                  message: Iceberg can only be a target
                  fieldPath: .iceberg
                - rule: "!(has(self.kafka))"
                  message: Kafka can only be a target
                  fieldPath: .kafka
              start:
                description: Where to begin. It is used only when no position was ever saved.
                properties:
                  from:
                    description: "`Snapshot` (default) copies the rows that exist and then follows. `Now` only follows, and so do `Scn` and `Time` for Oracle, `Gtid` for MySQL and MariaDB, and `Lsn` for PostgreSQL."
                    enum:
                    - Snapshot
                    - Now
                    - Scn
                    - Time
                    - Gtid
                    - Lsn
                    type: string
                  gtid:
                    description: "With `from: Gtid`: the transactions to pass over, as in `gtid_executed` or MariaDB's `gtid_binlog_pos`."
                    maxLength: 65536
                    minLength: 1
                    type: string
                  lsn:
                    description: "With `from: Lsn`: the LSN after which commits count, such as `16/B374D848`. The slot in `source.postgres` must not have passed it."
                    pattern: ^[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}$
                    type: string
                  scn:
                    description: "With `from: Scn`: the SCN, as a string."
                    pattern: ^[0-9]{1,19}$
                    type: string
                  time:
                    description: "With `from: Time`: a time such as `2026-03-01T00:00:00Z`."
                    format: date-time
                    type: string
                type: object
                x-kubernetes-validations:
                - rule: "!(!has(self.scn) && has(self.from) && self.from == 'Scn')"
                  message: "from: Scn needs scn"
                  fieldPath: .scn
                - rule: "!(has(self.scn) && !(has(self.from) && self.from == 'Scn'))"
                  message: "scn needs from: Scn"
                  fieldPath: .scn
                - rule: "!(!has(self.time) && has(self.from) && self.from == 'Time')"
                  message: "from: Time needs time"
                  fieldPath: .time
                - rule: "!(has(self.time) && !(has(self.from) && self.from == 'Time'))"
                  message: "time needs from: Time"
                  fieldPath: .time
                - rule: "!(!has(self.gtid) && has(self.from) && self.from == 'Gtid')"
                  message: "from: Gtid needs gtid"
                  fieldPath: .gtid
                - rule: "!(has(self.gtid) && !(has(self.from) && self.from == 'Gtid'))"
                  message: "gtid needs from: Gtid"
                  fieldPath: .gtid
                - rule: "!(!has(self.lsn) && has(self.from) && self.from == 'Lsn')"
                  message: "from: Lsn needs lsn"
                  fieldPath: .lsn
                - rule: "!(has(self.lsn) && !(has(self.from) && self.from == 'Lsn'))"
                  message: "lsn needs from: Lsn"
                  fieldPath: .lsn
              suspend:
                description: Stops a stream, or keeps a SyncJob from starting runs. The position is kept.
                type: boolean
              tables:
                description: What to follow.
                items:
                  description: One table or a pattern of tables.
                  properties:
                    columns:
                      description: "The target columns to write, and where each comes from. Default: all, matched by name. Target columns that are not mapped are never touched."
                      items:
                        description: >-
                          One target column, with one of `source`, `expression` and `sourceSql`. With
                          only a `type` it copies its namesake.
                        properties:
                          expression:
                            description: A SQL expression over source columns, evaluated by redoflow.
                            maxLength: 100000
                            minLength: 1
                            type: string
                          source:
                            description: The source column to copy.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          sourceSql:
                            description: "SyncJob only: an expression in the source's own SQL, evaluated by the source."
                            maxLength: 100000
                            minLength: 1
                            type: string
                          target:
                            description: The target column.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          type:
                            description: >-
                              The type to create, as the target spells it, such as `bigint` or `varchar(64)`.
                              A column that exists keeps its type.
                            maxLength: 128
                            minLength: 1
                            type: string
                        required:
                        - target
                        type: object
                        x-kubernetes-validations:
                        - rule: "!(!has(self.source) && !has(self.expression) && !has(self.sourceSql) && !has(self.type))"
                          message: give one of source, expression and sourceSql, or a type
                          fieldPath: .source
                        - rule: "!(has(self.expression) && has(self.source))"
                          message: give source or expression, not both
                          fieldPath: .expression
                        - rule: "!(has(self.sourceSql))"
                          message: a stream reads redo, where the source evaluates nothing; use expression
                          fieldPath: .sourceSql
                      type: array
                    exclude:
                      description: Tables or patterns to leave out of `source`.
                      items:
                        type: string
                      type: array
                    excludeColumns:
                      description: Source columns to leave out.
                      items:
                        type: string
                      type: array
                    filter:
                      description: >-
                        A SQL predicate over source columns, evaluated by redoflow. A row for which it
                        does not hold counts as absent from the source.
                      maxLength: 100000
                      minLength: 1
                      type: string
                    markDeleted:
                      description: Sets a target column in place of deleting the row.
                      properties:
                        column:
                          description: The target column to set.
                          maxLength: 1024
                          minLength: 1
                          type: string
                        value:
                          description: The value that marks a deleted row, such as `1`, `Y` or `"true"`.
                          x-kubernetes-int-or-string: true
                      required:
                      - column
                      - value
                      type: object
                    operations:
                      description: "The changes to apply, of `Insert`, `Update`, `Delete` and `Truncate`. Default: all."
                      items:
                        enum:
                        - Insert
                        - Update
                        - Delete
                        - Truncate
                        type: string
                      maxItems: 4
                      minItems: 1
                      type: array
                    overrideColumns:
                      description: >-
                        Like `columns`, but all other columns are still copied. One replaces the source
                        column that its `target` names, and renames the one that its `source` names.
                        Under a pattern it applies to the tables that have its columns.
                      items:
                        description: >-
                          One target column, with one of `source`, `expression` and `sourceSql`. With
                          only a `type` it copies its namesake.
                        properties:
                          expression:
                            description: A SQL expression over source columns, evaluated by redoflow.
                            maxLength: 100000
                            minLength: 1
                            type: string
                          source:
                            description: The source column to copy.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          sourceSql:
                            description: "SyncJob only: an expression in the source's own SQL, evaluated by the source."
                            maxLength: 100000
                            minLength: 1
                            type: string
                          target:
                            description: The target column.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          type:
                            description: >-
                              The type to create, as the target spells it, such as `bigint` or `varchar(64)`.
                              A column that exists keeps its type.
                            maxLength: 128
                            minLength: 1
                            type: string
                        required:
                        - target
                        type: object
                        x-kubernetes-validations:
                        - rule: "!(!has(self.source) && !has(self.expression) && !has(self.sourceSql) && !has(self.type))"
                          message: give one of source, expression and sourceSql, or a type
                          fieldPath: .source
                        - rule: "!(has(self.expression) && has(self.source))"
                          message: give source or expression, not both
                          fieldPath: .expression
                        - rule: "!(has(self.sourceSql))"
                          message: a stream reads redo, where the source evaluates nothing; use expression
                          fieldPath: .sourceSql
                      type: array
                    primaryKey:
                      description: "The target columns that identify a row. Default: the target's primary key, else its one NOT NULL unique key, else the source's."
                      items:
                        type: string
                      type: array
                    source:
                      description: "`SCHEMA.TABLE`, or a pattern such as `SALES.*` or `SCAN_{00,01,OLD}`. Unquoted names match in any letter case, quoted ones exactly."
                      maxLength: 100000
                      minLength: 1
                      type: string
                    target:
                      description: "The target table. Default: the source table's name, in the target's default schema and, between different kinds of database, its usual letter case. It may hold `{schema}` and `{table}`. A fixed name takes all the entry's tables as one load."
                      maxLength: 1024
                      minLength: 1
                      type: string
                    targetScope:
                      description: "A predicate in the target's SQL: the rows that this entry owns, such as one day or one region. It bounds `Overwrite`, TRUNCATE, every delete, later snapshots and `verify`."
                      maxLength: 100000
                      minLength: 1
                      type: string
                    updateColumns:
                      description: "The only target columns that an update sets. Default: all that are mapped."
                      items:
                        type: string
                      type: array
                    updateWhen:
                      description: >-
                        A predicate in the target's SQL, over `source.` and `target.` columns. A row is
                        updated only where it holds.
                      maxLength: 100000
                      minLength: 1
                      type: string
                    versionColumn:
                      description: A target column. A row is never replaced by one that has a lower value in it.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    writeMode:
                      description: "`Upsert` (default) keeps the target equal to the source. `History` writes one row for each change."
                      enum:
                      - Upsert
                      - History
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - rule: "!(has(self.overrideColumns) && has(self.columns))"
                    message: >-
                      columns lists all that is copied, so there is nothing to override; give one of
                      the two
                    fieldPath: .overrideColumns
                  - rule: "!(!has(self.source))"
                    message: give source
                    fieldPath: .source
                maxItems: 1000
                minItems: 1
                type: array
              target:
                description: The database to write.
                properties:
                  doris:
                    description: Settings for a Doris or StarRocks target.
                    properties:
                      backends:
                        description: "`host:port` of back ends to load through, where the addresses that the front end gives cannot be reached."
                        items:
                          type: string
                        maxItems: 1000
                        type: array
                      flushInterval:
                        description: "How long a stream gathers changes into one load. Default: `2s`."
                        minLength: 2
                        pattern: ^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?$
                        type: string
                      httpPort:
                        description: "The front end's HTTP port, where `url` is a `mysql://` one. Default: 8030."
                        format: int32
                        maximum: 65535.0
                        minimum: 1.0
                        type: integer
                      queryPort:
                        description: "The front end's MySQL port. Default: 9030."
                        format: int32
                        maximum: 65535.0
                        minimum: 1.0
                        type: integer
                      tableProperties:
                        additionalProperties:
                          type: string
                        description: "`PROPERTIES` of the tables that redoflow creates, such as `replication_num`."
                        type: object
                      timeZone:
                        description: "The time zone in which a time with an offset is stored in a `DATETIME`. Default: the server's."
                        maxLength: 64
                        minLength: 1
                        type: string
                    type: object
                  driver:
                    description: >-
                      Oracle only. `Thin` (default) needs no client library. `Oci` loads Instant
                      Client, for 11g and native network encryption.
                    enum:
                    - Thin
                    - Oci
                    type: string
                  iceberg:
                    description: Settings for an Iceberg target.
                    properties:
                      catalogPath:
                        description: What comes before `/v1` in the catalog's address, such as `/api/catalog`.
                        maxLength: 255
                        pattern: ^/[-._a-zA-Z0-9/]*$
                        type: string
                      commitInterval:
                        description: "How long a stream gathers changes into one commit. Default: `10s`."
                        minLength: 2
                        pattern: ^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?$
                        type: string
                      namespace:
                        description: "For the tables whose `target` names none, and for redoflow's own. Default: `default`."
                        maxLength: 255
                        minLength: 1
                        type: string
                      oauthScope:
                        description: "The scope to ask for, where the Secret has a user name and password for the catalog. Default: `catalog`."
                        maxLength: 255
                        minLength: 1
                        type: string
                      partitionBy:
                        additionalProperties:
                          items:
                            type: string
                          type: array
                        description: "By a table's name, the partitions that it is created with, as in `orders: [region, day(created_at)]`."
                        type: object
                      prefix:
                        description: "What comes after `/v1`. Default: what the catalog names for the warehouse."
                        maxLength: 255
                        type: string
                      s3Endpoint:
                        description: "The object store, as in `http://minio:9000`. Default: `AWS_ENDPOINT_URL`, or else Amazon's."
                        maxLength: 4096
                        pattern: ^https?://[-.a-zA-Z0-9_:\[\]]+(/[-._a-zA-Z0-9/]*)?$
                        type: string
                      s3Region:
                        description: "Default: `AWS_REGION`, or else `us-east-1`."
                        maxLength: 64
                        pattern: ^[-a-zA-Z0-9_]+$
                        type: string
                      tableProperties:
                        additionalProperties:
                          type: string
                        description: >-
                          Properties of the tables that redoflow creates, such as
                          `history.expire.max-snapshot-age-ms`.
                        type: object
                    type: object
                  kafka:
                    description: Settings for a Kafka target.
                    properties:
                      decimals:
                        description: "Debezium's `decimal.handling.mode`: `Precise` (default) for bytes in base64, `String`, or `Double`, which rounds."
                        enum:
                        - Precise
                        - String
                        - Double
                        type: string
                      format:
                        description: "`Debezium` (default) is its JSON with `schemas.enable=false`, and `DebeziumWithSchema` with `true`. `Plain` has readable decimals and times."
                        enum:
                        - Debezium
                        - DebeziumWithSchema
                        - Plain
                        type: string
                      properties:
                        additionalProperties:
                          type: string
                        description: >-
                          Settings of the client, librdkafka, such as `compression.type`,
                          `message.max.bytes` and `sasl.mechanism`. Those that delivery rests on are refused.
                        type: object
                      tombstones:
                        description: "Whether a message without a value follows each delete, so that compaction removes the key. Default: `true`."
                        type: boolean
                      topicPrefix:
                        description: "A table's topic is `PREFIX.SCHEMA.TABLE`. Default: `redoflow`."
                        maxLength: 100
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - rule: "!(has(self.decimals) && has(self.format) && self.format == 'Plain')"
                      message: decimals is for Debezium's formats; Plain writes a number with all its digits
                      fieldPath: .decimals
                  postgres:
                    description: Settings for the PostgreSQL source of a CdcStream.
                    properties:
                      publication:
                        description: "A publication of all the stream's tables, without row filters or column lists. Default: one that redoflow makes."
                        maxLength: 63
                        minLength: 1
                        type: string
                      slot:
                        description: "A logical replication slot with the plugin `pgoutput`, made after `publication`. Default: one that redoflow makes."
                        pattern: ^[a-z0-9_]{1,63}$
                        type: string
                    type: object
                  secretRef:
                    description: >-
                      The Secret, in the same namespace, that holds the user name and password. It is
                      read at each connect.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      passwordKey:
                        description: "The key of the password. Default: `password`."
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      urlKey:
                        description: The key of the URL, in place of `url`, so that many resources can share one.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      usernameKey:
                        description: "The key of the user name. Default: `username`, or else the user in the URL."
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                    required:
                    - name
                    type: object
                  sessionSql:
                    description: Statements to run on each new connection.
                    items:
                      type: string
                    maxItems: 100
                    type: array
                  tls:
                    description: "Asks for TLS, with the server's certificate verified. `tls: {}` trusts the public certificate authorities."
                    properties:
                      secretRef:
                        description: "A Secret with any of: `ca.crt`, the authority to trust; `tls.crt` and `tls.key`, a client certificate; `ewallet.pem` and `wallet-password`, an Oracle wallet."
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                  url:
                    description: "`oracle://host:port/service`, `postgres://host:port/database`, `mysql://host:port/database`, or a JDBC URL, with one host or several. A target may also be `doris://`, `starrocks://`, `iceberg://` or `kafka://`. Outside a cluster there are also `sqlite:PATH` and, as a target, `jsonl:PATH` and `iceberg:PATH`. It may hold a user name, never a password."
                    maxLength: 4096
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - rule: "!(!has(self.url) && !(has(self.secretRef) && has(self.secretRef.urlKey)))"
                  message: give url, or secretRef.urlKey
                  fieldPath: .url
                - rule: "!(has(self.url) && (has(self.secretRef) && has(self.secretRef.urlKey)))"
                  message: give url or secretRef.urlKey, not both
                  fieldPath: .url
                - rule: "!(has(self.url) && self.url.matches(r'(?i)^[a-z:]+://[^/:\\[]*:([^/?@]*|[0-9]*[^0-9/?,@][^@]*)@|[?&;(,]\\s*(password|pwd)\\s*=|^jdbc:oracle:[a-z0-9]+:[^@/]+/[^@]*@'))"
                  message: a URL must not hold a password; put it in a Secret, and name that in secretRef
                  fieldPath: .url
                - rule: "!(has(self.url) && self.url.matches(r'(?i)^\\s*((jdbc:)?(sqlite|jsonl):|iceberg:/?[^/])'))"
                  message: "sqlite:, jsonl: and iceberg:PATH files would vanish with their pod; use them with redoflow run, outside a cluster"
                  fieldPath: .url
                - rule: "!(has(self.iceberg) && has(self.url) && !self.url.matches(r'(?i)^\\s*iceberg:'))"
                  message: "iceberg is for a url that begins with iceberg:"
                  fieldPath: .iceberg
                - rule: "!(has(self.kafka) && has(self.url) && !self.url.matches(r'(?i)^\\s*kafka:'))"
                  message: kafka is for a url that begins with kafka://
                  fieldPath: .kafka
                - rule: "!(has(self.postgres))"
                  message: postgres is for the source of a CdcStream
                  fieldPath: .postgres
              typeMappings:
                description: "The types to create in place of the usual ones, as in `{source: NUMBER, target: BIGINT}`. The first that fits a column holds, unless the column has a `type` of its own."
                items:
                  description: The type to create for the columns of one source type.
                  properties:
                    source:
                      description: "As the source spells it, with its size: `NUMBER` is not `NUMBER(10,2)`. `NUMBER(*)` stands for every size."
                      maxLength: 128
                      minLength: 1
                      type: string
                    target:
                      description: As the target spells it.
                      maxLength: 128
                      minLength: 1
                      type: string
                  required:
                  - source
                  - target
                  type: object
                maxItems: 100
                type: array
              verifyEvery:
                description: "How often a cluster compares source and target, as `redoflow trigger --verify` does. Differences make the resource `Degraded`. Default: never."
                minLength: 2
                pattern: ^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?$
                type: string
            required:
            - source
            - tables
            - target
            type: object
            x-kubernetes-validations:
            - rule: "!(has(self.verifyEvery) && self.verifyEvery.matches(r'^(0+[a-z]+)+$'))"
              message: must be more than zero; leave it out for no comparisons
              fieldPath: .verifyEvery
          status:
            properties:
              conditions:
                description: "`Ready`, and whichever of `Reconciling`, `Running`, `Stalled` and `Degraded` hold."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lastReset:
                description: >-
                  The last value of the annotation `redoflow.dev/reset-checkpoint` that was acted
                  on.
                type: string
              lastSuccessTime:
                description: "SyncJob: when a run last succeeded."
                format: date-time
                type: string
              lastTrigger:
                description: The last value of the annotation `redoflow.dev/trigger` that was acted on.
                type: string
              lastTriggerJob:
                description: The Job that `lastTrigger` started.
                type: string
              missingSecret:
                description: >-
                  A Secret that the spec names and that does not exist. No pod can start without
                  it.
                type: string
              nextRunTime:
                description: "SyncJob: when the next run is due."
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              preview:
                description: "SyncJob: the newest preview, which `trigger --dry-run` started."
                properties:
                  job:
                    description: >-
                      The Job whose log has every table, with sample keys and what could not be
                      foreseen.
                    type: string
                  message:
                    description: Why the run would fail, or why the preview did.
                    type: string
                  result:
                    description: "`Running`, `WouldSucceed`, `WouldFail`, or the reason that the preview itself failed."
                    type: string
                  rows:
                    description: What the run would do to all tables.
                    properties:
                      delete:
                        description: Rows that would be deleted, or marked as deleted.
                        format: int64
                        type: integer
                      insert:
                        description: Rows that the target would gain.
                        format: int64
                        type: integer
                      reject:
                        description: Rows that the target could not take, or not give up.
                        format: int64
                        type: integer
                      update:
                        description: Rows that would get other values.
                        format: int64
                        type: integer
                    required:
                    - delete
                    - insert
                    - reject
                    - update
                    type: object
                  startTime:
                    description: When it began.
                    format: date-time
                    type: string
                  table:
                    description: Its `--table`.
                    type: string
                  tables:
                    description: >-
                      The tables that would change. At most 50 are listed, those with rejected rows
                      and with the most changes first.
                    items:
                      properties:
                        rows:
                          description: What the run would do to it.
                          properties:
                            delete:
                              description: Rows that would be deleted, or marked as deleted.
                              format: int64
                              type: integer
                            insert:
                              description: Rows that the target would gain.
                              format: int64
                              type: integer
                            reject:
                              description: Rows that the target could not take, or not give up.
                              format: int64
                              type: integer
                            update:
                              description: Rows that would get other values.
                              format: int64
                              type: integer
                          required:
                          - delete
                          - insert
                          - reject
                          - update
                          type: object
                        table:
                          description: "`SOURCE -> TARGET`."
                          type: string
                      required:
                      - rows
                      - table
                      type: object
                    type: array
                required:
                - job
                - result
                - startTime
                type: object
              rows:
                description: >-
                  The rows of a SyncJob's newest run, or of a stream since the resource was
                  created.
                properties:
                  deleted:
                    default: 0
                    description: Deleted from the target, or marked as deleted.
                    format: int64
                    type: integer
                  read:
                    default: 0
                    description: Read from the source.
                    format: int64
                    type: integer
                  rejected:
                    default: 0
                    description: Kept in `redoflow_rejects`.
                    format: int64
                    type: integer
                  written:
                    default: 0
                    description: Inserted or updated in the target.
                    format: int64
                    type: integer
                type: object
              runs:
                description: "SyncJob: recent runs, newest first."
                items:
                  properties:
                    duration:
                      description: How long it took.
                      minLength: 2
                      pattern: ^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?$
                      type: string
                    id:
                      description: With `undo`, the ID that `trigger --undo=ID` takes.
                      type: string
                    job:
                      description: The Job whose pods have the logs.
                      type: string
                    message:
                      description: Why it failed.
                      type: string
                    result:
                      description: "`Running`, `Succeeded`, `Undone`, or the reason that it failed."
                      type: string
                    rows:
                      description: What it read and wrote.
                      properties:
                        deleted:
                          default: 0
                          description: Deleted from the target, or marked as deleted.
                          format: int64
                          type: integer
                        read:
                          default: 0
                          description: Read from the source.
                          format: int64
                          type: integer
                        rejected:
                          default: 0
                          description: Kept in `redoflow_rejects`.
                          format: int64
                          type: integer
                        written:
                          default: 0
                          description: Inserted or updated in the target.
                          format: int64
                          type: integer
                      type: object
                    startTime:
                      description: When it began.
                      format: date-time
                      type: string
                    table:
                      description: Its `--table`.
                      type: string
                  required:
                  - job
                  - result
                  - rows
                  - startTime
                  type: object
                type: array
              secretVersions:
                description: "CdcStream: the versions of the Secrets with which its pod was started."
                type: string
              slot:
                description: "CdcStream: its replication slot in a PostgreSQL source."
                type: string
              stateObject:
                description: The object that holds the position, as `KIND/NAME`.
                type: string
              stream:
                description: "CdcStream: how far it has got."
                properties:
                  currentAsOf:
                    description: The moment up to which the target is known to be current.
                    format: date-time
                    type: string
                  gtid:
                    description: "In place of `scn`, for MySQL and MariaDB: the set of transactions that are in the target."
                    type: string
                  lag:
                    description: How far the target was behind when this status was written.
                    minLength: 2
                    pattern: ^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?$
                    type: string
                  lsn:
                    description: In place of `scn`, for PostgreSQL.
                    type: string
                  oldestTransaction:
                    description: The id of the oldest open transaction on a captured table.
                    type: string
                  oldestTransactionTime:
                    description: When that transaction began.
                    format: date-time
                    type: string
                  redoHeadroom:
                    description: How much older than the position the oldest available log is.
                    minLength: 2
                    pattern: ^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,9}ms)?$
                    type: string
                  retainedBytes:
                    description: >-
                      How much WAL the slot makes a PostgreSQL source keep. Nothing measures it while
                      the stream is suspended.
                    format: int64
                    type: integer
                  scn:
                    description: >-
                      Everything that was committed up to this SCN is in the target, except in the
                      tables that wait.
                    type: string
                  stalledTables:
                    description: >-
                      How many tables wait for a person, including those that `status.tables` has no
                      room for.
                    format: int64
                    type: integer
                type: object
              tableRows:
                description: "SyncJob: each table's rows in the last run that had it. At most 50 are listed, those with rejected rows and with the most changes first. The Job's log has all."
                items:
                  properties:
                    job:
                      description: The Job of that run.
                      type: string
                    rows:
                      description: What it read and wrote.
                      properties:
                        deleted:
                          default: 0
                          description: Deleted from the target, or marked as deleted.
                          format: int64
                          type: integer
                        read:
                          default: 0
                          description: Read from the source.
                          format: int64
                          type: integer
                        rejected:
                          default: 0
                          description: Kept in `redoflow_rejects`.
                          format: int64
                          type: integer
                        written:
                          default: 0
                          description: Inserted or updated in the target.
                          format: int64
                          type: integer
                      type: object
                    table:
                      description: "`SOURCE -> TARGET`."
                      type: string
                  required:
                  - job
                  - rows
                  - table
                  type: object
                type: array
              tableVerify:
                description: The newest comparison of one table, if it is later than `verify`.
                properties:
                  job:
                    description: The Job whose log names sample keys.
                    type: string
                  message:
                    description: Why it failed.
                    type: string
                  result:
                    description: "`Running`, `Equal`, `Different`, or the reason that it failed."
                    type: string
                  rows:
                    description: What it found.
                    properties:
                      different:
                        description: In both, with other values.
                        format: int64
                        type: integer
                      extra:
                        description: In the target, and not in the source.
                        format: int64
                        type: integer
                      missing:
                        description: In the source, and not in the target.
                        format: int64
                        type: integer
                    required:
                    - different
                    - extra
                    - missing
                    type: object
                  startTime:
                    description: When it began.
                    format: date-time
                    type: string
                  table:
                    description: Its `--table`.
                    type: string
                required:
                - job
                - result
                - startTime
                type: object
              tables:
                description: "CdcStream: the tables that wait for a person while the others go on. At most 50 are listed."
                items:
                  properties:
                    message:
                      description: The cause and its fix.
                      type: string
                    reason:
                      description: Why it waits. A table that only waits with another has `TablesStalled`.
                      type: string
                    table:
                      description: "`SOURCE -> TARGET`, or the entry's `source` if that was not found."
                      type: string
                  required:
                  - message
                  - reason
                  - table
                  type: object
                type: array
              totalRows:
                description: "SyncJob: the rows of all runs since the resource was created."
                properties:
                  deleted:
                    default: 0
                    description: Deleted from the target, or marked as deleted.
                    format: int64
                    type: integer
                  read:
                    default: 0
                    description: Read from the source.
                    format: int64
                    type: integer
                  rejected:
                    default: 0
                    description: Kept in `redoflow_rejects`.
                    format: int64
                    type: integer
                  written:
                    default: 0
                    description: Inserted or updated in the target.
                    format: int64
                    type: integer
                type: object
              undo:
                description: "SyncJob: the newest undo, which `trigger --undo` started."
                properties:
                  job:
                    description: The Job whose log has every table, with sample keys of the rows that were left.
                    type: string
                  message:
                    description: Which runs it took back and what it could not, or why it failed.
                    type: string
                  result:
                    description: "`Running`, `Undone`, `RowsLeft`, or the reason that it failed."
                    type: string
                  rows:
                    description: What it did to all tables.
                    properties:
                      left:
                        description: Rows that someone has changed since, or that the target would not take back.
                        format: int64
                        type: integer
                      removed:
                        description: Rows that the runs had inserted.
                        format: int64
                        type: integer
                      restored:
                        description: Rows that have their earlier values again, or are there again.
                        format: int64
                        type: integer
                    required:
                    - left
                    - removed
                    - restored
                    type: object
                  startTime:
                    description: When it began.
                    format: date-time
                    type: string
                required:
                - job
                - result
                - startTime
                type: object
              verify:
                description: The newest comparison of all tables.
                properties:
                  job:
                    description: The Job whose log names sample keys.
                    type: string
                  message:
                    description: Why it failed.
                    type: string
                  result:
                    description: "`Running`, `Equal`, `Different`, or the reason that it failed."
                    type: string
                  rows:
                    description: What it found.
                    properties:
                      different:
                        description: In both, with other values.
                        format: int64
                        type: integer
                      extra:
                        description: In the target, and not in the source.
                        format: int64
                        type: integer
                      missing:
                        description: In the source, and not in the target.
                        format: int64
                        type: integer
                    required:
                    - different
                    - extra
                    - missing
                    type: object
                  startTime:
                    description: When it began.
                    format: date-time
                    type: string
                  table:
                    description: Its `--table`.
                    type: string
                required:
                - job
                - result
                - startTime
                type: object
              watermarks:
                description: "SyncJob: the watermark of each table. Left out with `store: Secret`."
                items:
                  properties:
                    table:
                      description: "`SOURCE -> TARGET`."
                      type: string
                    watermark:
                      description: The rows up to this value are in the target.
                      type: string
                  required:
                  - table
                  - watermark
                  type: object
                type: array
            type: object
            default:
              observedGeneration: -1
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 50
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
        required:
        - spec
        title: CdcStream
        type: object
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Lag
      type: string
      jsonPath: .status.stream.lag
    - name: Position
      type: string
      jsonPath: .status.stream['scn','lsn','gtid']
    - name: Retained
      type: integer
      jsonPath: .status.stream.retainedBytes
      priority: 1
    - name: Rows
      type: integer
      jsonPath: .status.rows.written
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
