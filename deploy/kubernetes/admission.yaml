# Without this, the right to create a Job among the tenants would be root on a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: playground-tenant-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    # The runtime classes that give a pod a kernel of its own. They refuse `hostUsers: false`.
    # Put your cluster's names here; only its administrators can make such a class.
    - name: classesWithOwnKernel
      expression: "['kata', 'kata-qemu', 'kata-clh', 'kata-fc', 'gvisor']"
  validations:
    - message: >-
        a tenant's pod needs a user namespace of its own (hostUsers false), or a runtime class
        that admission.yaml lists
      expression: >-
        object.spec.?hostUsers.orValue(true) == false ||
        object.spec.?runtimeClassName.orValue('') in variables.classesWithOwnKernel
    - message: a tenant's pod shares no namespace of the node
      expression: >-
        !object.spec.?hostNetwork.orValue(false) &&
        !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false)
    - message: a tenant's pod gets no service account token
      expression: object.spec.?automountServiceAccountToken.orValue(true) == false
    - message: a tenant's pod mounts only claims, Secrets, ConfigMaps and empty folders
      expression: >-
        object.spec.?volumes.orValue([]).all(v,
          has(v.persistentVolumeClaim) || has(v.secret) || has(v.configMap) || has(v.emptyDir))
    - message: a tenant's container is not root, and has and gains no privilege
      expression: >-
        variables.containers.all(c,
          c.?securityContext.?runAsNonRoot.orValue(false) &&
          !c.securityContext.?privileged.orValue(false) &&
          !c.securityContext.?allowPrivilegeEscalation.orValue(true) &&
          c.securityContext.?capabilities.?drop.orValue([]).exists(name, name == 'ALL') &&
          size(c.securityContext.capabilities.?add.orValue([])) == 0)
    - message: a tenant's pod sets no SELinux label and no sysctl
      expression: >-
        !object.spec.?securityContext.?seLinuxOptions.hasValue() &&
        size(object.spec.?securityContext.?sysctls.orValue([])) == 0 &&
        variables.containers.all(c, !c.?securityContext.?seLinuxOptions.hasValue())
    - message: a tenant's container takes no port of the node
      expression: variables.containers.all(c, c.?ports.orValue([]).all(p, !has(p.hostPort)))
    - message: a tenant's container has a memory limit
      expression: variables.containers.all(c, 'memory' in c.?resources.?limits.orValue({}))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: playground-tenant-pods
spec:
  policyName: playground-tenant-pods
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: playground-tenants
---
# Without this, the right to create a Secret would fetch the token of any service account beside it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: playground-tenant-secrets
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        # A Secret's type can't be changed.
        operations: [CREATE]
  validations:
    - message: a Secret among the tenants is Opaque, or an image's pull secret
      expression: object.type in ['Opaque', 'kubernetes.io/dockerconfigjson']
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: playground-tenant-secrets
spec:
  policyName: playground-tenant-secrets
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: playground-tenants
