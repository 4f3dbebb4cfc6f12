# Follows a table in PostgreSQL, through a replication slot that goes when the resource does.
# The server needs wal_level=logical. `make demo` runs this file.
apiVersion: redoflow.dev/v1alpha1
kind: CdcStream
metadata:
  name: shop
spec:
  source:
    secretRef: {name: shop, urlKey: url}
  target:
    secretRef: {name: warehouse, urlKey: url}
  tables:
    - source: public.products
