# Two, because whoever may start a pod in a namespace can mount its every volume and Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: playground
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: playground-tenants
  labels:
    # The stricter levels forbid what a sandbox is built with. admission.yaml stands in for them.
    pod-security.kubernetes.io/enforce: privileged
