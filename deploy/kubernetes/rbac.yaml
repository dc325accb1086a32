apiVersion: v1
kind: ServiceAccount
metadata:
  name: playground-gateway
  namespace: playground
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: playground-gateway
  namespace: playground-tenants
rules:
  - apiGroups: [""]
    resources: [podtemplates]
    resourceNames: [playground-tenant]
    verbs: [get]
  # `patch` marks a claim as used, and grows it with its tenant's quota.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, get, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  # The keys of the links. The cluster deletes them with their Job.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get]
  # A pod's address, and why a pod doesn't start.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: playground-gateway
  namespace: playground-tenants
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: playground-gateway
subjects:
  - kind: ServiceAccount
    name: playground-gateway
    namespace: playground
