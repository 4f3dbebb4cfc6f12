# Mirrors two tables into Iceberg, and each night replaces one day's partition of a third.
apiVersion: redoflow.dev/v1alpha1
kind: CdcStream
metadata:
  name: lake
spec:
  source:
    url: postgres://shop-db:5432/shop
    secretRef: {name: shop}
  target:
    url: iceberg://catalog:8181/warehouse
    secretRef: {name: lake}
    iceberg: {namespace: shop, s3Endpoint: "http://minio:9000", commitInterval: 30s}
  tables:
    - source: customers
    - source: orders
---
apiVersion: redoflow.dev/v1alpha1
kind: SyncJob
metadata:
  name: lake-visits
spec:
  schedule: "30 1 * * *"
  variables:
    - {name: day, offset: -1d, format: "%Y-%m-%d"}
  source:
    url: postgres://shop-db:5432/shop
    secretRef: {name: shop}
  target:
    url: iceberg://catalog:8181/warehouse
    secretRef: {name: lake}
    iceberg:
      namespace: shop
      s3Endpoint: http://minio:9000
      partitionBy: {visits: [day]}
  tables:
    - source: visits
      writeMode: Overwrite
      where: day = DATE '${day}'
      targetScope: day = DATE '${day}'
