# Debezium's messages, in the topics shop.public.orders and shop.public.customers.
apiVersion: redoflow.dev/v1alpha1
kind: CdcStream
metadata:
  name: shop-events
spec:
  source:
    url: postgres://shop-db:5432/shop
    secretRef: {name: shop}
  target:
    url: kafka://kafka:9092
    kafka: {topicPrefix: shop}
  tables:
    - source: public.orders
    - source: public.customers
      excludeColumns: [password_hash]
