apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - admission.yaml
  - network.yaml
  - tenant.yaml
  - gateway.yaml
images:
  # What you built from deploy/Containerfile, and pushed.
  - name: playground
    newName: registry.example/playground
    newTag: 0.1.0
configMapGenerator:
  - name: playground-policy
    namespace: playground
    files: [policy.toml]
