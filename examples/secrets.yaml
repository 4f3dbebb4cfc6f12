# The Secrets that the examples name. `redoflow run` takes this file too, with another -f.
# Only orders.yaml, users.yaml and shop.yaml read `url`.
apiVersion: v1
kind: Secret
metadata:
  name: erp
stringData:
  url: oracle://erp-db:1521/ERP
  username: redoflow
  password: change-me
---
apiVersion: v1
kind: Secret
metadata:
  name: warehouse
stringData:
  url: postgres://warehouse-db:5432/warehouse
  username: redoflow
  password: change-me
---
apiVersion: v1
kind: Secret
metadata:
  name: shop
stringData:
  url: postgres://shop-db:5432/shop
  username: redoflow
  password: change-me
---
apiVersion: v1
kind: Secret
metadata:
  name: lake
stringData:
  AWS_ACCESS_KEY_ID: change-me
  AWS_SECRET_ACCESS_KEY: change-me
